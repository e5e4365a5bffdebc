#include <nlohmann/json.hpp>

#include "api/openai_format.h"
#include "server/ids.h"
#include "server/routes.h"
#include "server/service.h"

namespace spillway {
namespace {

Replier whole_reply(const OpenAiCall& call, const OpenAiLabel& label,
                    const std::shared_ptr<Exchange>& exchange) {
  return {.on_answers = [=](const std::vector<Answer>& answers) {
    exchange->reply({.body = openai_response(call, label, answers)});
  }};
}

Replier streamed_reply(const OpenAiCall& call, const OpenAiLabel& label, int answers_each,
                       const std::shared_ptr<Exchange>& exchange) {
  const auto chunks = std::make_shared<OpenAiChunks>(call, label, answers_each);
  return {.on_delta =
              [=](std::size_t request, const Completion& delta) {
                exchange->send_event(chunks->chunk(request, delta));
              },
          .on_answers =
              [=](const std::vector<Answer>& answers) {
                if (const auto usage = chunks->usage(answers)) exchange->send_event(*usage);
                exchange->send_event("[DONE]");
                exchange->end_events();
              }};
}

}  // namespace

void answer_openai_call(Service& service, const Call& call, const Json& body, bool chat) {
  const Served& served = service.served();
  const OpenAiCall parsed = parse_openai_call(
      chat ? OpenAiEndpoint::chat : OpenAiEndpoint::completions, body, served.defaults);
  const OpenAiLabel label{new_id(), served.model.name, unix_seconds()};
  service.generate(
      parsed.requests, call.exchange,
      parsed.stream
          ? streamed_reply(parsed, label, served.preparer.answers_to(parsed.requests.front()),
                           call.exchange)
          : whole_reply(parsed, label, call.exchange));
}

void add_openai_routes(Routes& routes, Service& service) {
  const auto add = [&](const char* method, const char* path, Handler handle) {
    routes.push_back({method, path, std::move(handle), {}, openai_error_reply});
  };
  const auto model = [&service, started = unix_seconds()]() -> Json {
    const Model& served = service.served().model;
    return {{"id", served.name},
            {"object", "model"},
            {"created", started},
            {"owned_by", "spillway"},
            {"max_model_len", service.served().context_length()}};
  };
  add("GET", "/v1/models", [model](const Call& call) {
    call.reply({{"object", "list"}, {"data", Json::array({model()})}});
  });
  // As in requests, any name stands for the one model.
  add("GET", "/v1/models/{id}", [model](const Call& call) { call.reply(model()); });
  add("POST", "/v1/completions",
      [&service](const Call& call) { answer_openai_call(service, call, call.json(), false); });
  add("POST", "/v1/chat/completions",
      [&service](const Call& call) { answer_openai_call(service, call, call.json(), true); });
}

}  // namespace spillway
