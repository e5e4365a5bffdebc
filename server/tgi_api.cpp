// text-generation-inference's routes, and SageMaker's /invocations, which takes the same bodies.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/fields.h"
#include "api/tgi_format.h"
#include "coordinator/requests/chat_prompt.h"
#include "server/assets.h"
#include "server/routes.h"
#include "server/service.h"

namespace spillway {
namespace {

Replier streamed_reply(const std::shared_ptr<TgiFormat>& format,
                       const std::shared_ptr<Exchange>& exchange) {
  const auto on_delta = [=](std::size_t, const Completion& delta) {
    for (const std::string& event : format->events(delta)) exchange->send_event(event);
  };
  const auto on_answers = [=](const std::vector<Answer>& answers) {
    exchange->send_event(format->last_event(answers.front()));
    exchange->end_events();
  };
  return {on_delta, on_answers};
}

// Hugging Face's clients send the same body for every task, but each task reads its own key.
void add_task_keys(Json& reply) {
  const Json text = reply.at("generated_text");
  reply["translation_text"] = text;
  reply["summary_text"] = text;
}

Replier whole_reply(const std::shared_ptr<TgiFormat>& format,
                    const std::shared_ptr<Exchange>& exchange, bool as_list, bool has_encoder) {
  return {.on_answers = [=](const std::vector<Answer>& answers) {
    Json replies = Json::array();
    for (const Answer& answer : answers) replies.push_back(format->whole(replies.size(), answer));
    if (as_list && has_encoder) std::for_each(replies.begin(), replies.end(), add_task_keys);
    exchange->reply({.body = json_text(as_list ? replies : replies.front())});
  }};
}

void generate(Service& service, const Call& http, const Json& body, TgiRoute route) {
  const Served& served = service.served();
  const Tokenizer& tokenizer = served.required_tokenizer();
  const TgiCall call = parse_tgi_call(body, route, served.defaults, tokenizer);
  const auto format = std::make_shared<TgiFormat>(call, tokenizer);
  service.generate(call.requests, http.exchange,
                   call.stream ? streamed_reply(format, http.exchange)
                               : whole_reply(format, http.exchange, route == TgiRoute::either,
                                             served.model.has_encoder()));
}

void invoke(Service& service, const Call& call) {
  const Json body = call.json();
  if (body.contains("messages") || body.contains("prompt")) {
    return answer_openai_call(service, call, body, body.contains("messages"));
  }
  generate(service, call, body, TgiRoute::either);
}

Json info_json(const Service& service) {
  const Served& served = service.served();
  const Model& model = served.model;
  return {{"model_id", model.name},
          {"model_dtype", name_of(served.plan.type)},
          {"model_device_type", served.plan.ranks.front().gpu >= 0 ? "cuda" : "cpu"},
          {"model_pipeline_tag", model.has_encoder() ? "text2text-generation" : "text-generation"},
          {"max_concurrent_requests", service.max_concurrency()},
          {"max_best_of", 1},
          {"max_input_tokens", served.context_length() - (model.has_encoder() ? 0 : 1)},
          {"max_total_tokens", std::min(model.context * (model.has_encoder() ? 2 : 1),
                                        served.preparer.limits().cache_slots)},
          {"instruct", is_instruct(model, served.tokenizer)},
          {"router", "spillway"},
          {"version", assets::version}};
}

HttpReply tgi_error_reply(const HttpError& error) {
  const int status = error.status() == 400 ? 422 : error.status();
  Json body = {{"error", error.what()}};
  if (status == 413 || status == 422) body["error_type"] = "validation";
  if (status == 429) body["error_type"] = "overloaded";
  if (status == 500) body["error_type"] = "generation";
  return {.status = status, .body = json_text(body)};
}

}  // namespace

void add_tgi_routes(Routes& routes, Service& service) {
  const auto add = [&](const char* method, const char* path, Handler handle) {
    routes.push_back({method, path, std::move(handle), {}, tgi_error_reply});
  };
  add("POST", "/generate",
      [&](const Call& call) { generate(service, call, call.json(), TgiRoute::generate); });
  add("POST", "/generate_stream",
      [&](const Call& call) { generate(service, call, call.json(), TgiRoute::generate_stream); });
  add("POST", "/", [&](const Call& call) { invoke(service, call); });
  add("POST", "/invocations", [&](const Call& call) { invoke(service, call); });
  add("GET", "/info", [&](const Call& call) { call.reply(info_json(service)); });
}

}  // namespace spillway
