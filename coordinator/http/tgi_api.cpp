// text-generation-inference's routes, and SageMaker's /invocations, which takes the same bodies.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "coordinator/http/assets.h"
#include "coordinator/http/fields.h"
#include "coordinator/http/routes.h"
#include "coordinator/http/service.h"

namespace spillway {
namespace {

struct TgiCall {
  Json inputs;  // a list of strings
  Request settings;
  std::optional<int> keep_tokens;  // `truncate`
  bool full_text = false;
  bool details = false;
  bool stream = false;
};

// As in TGI, naming any of the sampling settings turns sampling on, whatever `do_sample` says.
void choose_sampling(Json& fields, std::optional<bool> do_sample) {
  if (fields.contains("temperature")) return;
  if (do_sample.value_or(false) || fields.contains("top_k") || fields.contains("top_p")) {
    fields["temperature"] = 1;
  } else if (do_sample) {
    fields["temperature"] = 0;
  }
}

void read_parameters(TgiCall& call, const Json& json, const Request& defaults) {
  Fields parameters(json, "`parameters`");
  parameters.allow_only("n", {1});
  parameters.allow_only("best_of", {1});
  parameters.allow_only("typical_p", {1});
  parameters.allow_only("watermark", {false});
  parameters.allow_only("echo", {false});
  call.keep_tokens = parameters.count("truncate");
  call.full_text = parameters.flag("return_full_text").value_or(false);
  const bool prefill = parameters.flag("decoder_input_details").value_or(false);
  call.details = parameters.flag("details").value_or(false) || prefill;
  if (prefill && call.stream) refuse("`decoder_input_details` cannot be streamed");

  Json fields = parameters.take_request_fields();
  choose_sampling(fields, parameters.flag("do_sample"));
  if (const auto most = parameters.count("max_new_tokens")) fields["max_tokens"] = *most;
  // transformers' names, which SageMaker's clients send to translation models.
  if (const auto code = parameters.text("src_lang")) fields["source_lang"] = *code;
  if (const auto code = parameters.text("tgt_lang")) fields["target_lang"] = *code;
  const int alternatives = parameters.count("top_n_tokens").value_or(0);
  if (call.details || call.stream) fields["logprobs"] = alternatives;
  fields["echo"] = prefill;
  fields["n"] = 1;
  parameters.refuse_others();
  call.settings = parse_request(fields, defaults);
}

// Which of the three routes a call came by.
enum class TgiRoute { generate, generate_stream, either };

TgiCall parse_call(const Json& json, TgiRoute route, const Served& served) {
  Fields body(json, "the body");
  TgiCall call;
  const bool asked_to_stream = body.flag("stream").value_or(false);
  call.stream = route == TgiRoute::either ? asked_to_stream : route == TgiRoute::generate_stream;
  const Json& inputs = body.required("inputs");
  if (inputs.is_array() && (route != TgiRoute::either || call.stream)) {
    refuse("`inputs` may be a list only on / and /invocations, without `stream`");
  }
  call.inputs = text_list(inputs, "inputs");
  const Json* parameters = body.take("parameters");
  read_parameters(call, parameters ? *parameters : Json::object(), served.defaults);
  body.ignore({"model", "options"});  // both address Hugging Face's own hosting
  body.refuse_others();
  return call;
}

void keep_last_tokens(Request& request, int count, const Tokenizer& tokenizer) {
  const std::vector<Token> tokens = tokenizer.encode(std::get<std::string>(request.prompt));
  if (std::ssize(tokens) <= count) return;
  if (!tokenizer.languages().empty()) refuse("`truncate` would cut off the language code");
  request.prompt = std::vector(tokens.end() - count, tokens.end());
}

// Answers in TGI's shapes.
class TgiFormat {
 public:
  TgiFormat(TgiCall call, const Tokenizer& tokenizer)
      : call_(std::move(call)), tokenizer_(tokenizer) {}

  Json whole(std::size_t input, const Answer& answer) const {
    Json reply = {{"generated_text", generated_text(input, answer)}};
    if (!call_.details) return reply;
    Json details = summary(answer);
    details.update(Json{{"prefill", Json::array()}, {"tokens", Json::array()}});
    const auto& logprobs = answer.completions.front().logprobs;
    const std::size_t prefill = echoes() ? answer.prompt_tokens.size() : 0;
    for (std::size_t i = 0; i < logprobs.size(); ++i) {
      details[i < prefill ? "prefill" : "tokens"].push_back(token_json(logprobs[i].chosen));
      if (i >= prefill && !logprobs[i].top.empty()) {
        details["top_tokens"].push_back(top_tokens(logprobs[i]));
      }
    }
    reply["details"] = std::move(details);
    return reply;
  }

  // An event for each token. That of the last token waits for `last_event`.
  std::vector<std::string> events(const Completion& piece) {
    std::vector<std::string> ready;
    unsent_text_ += piece.text;
    for (const PositionLogprobs& position : piece.logprobs) {
      if (holding_) ready.push_back(json_text(next_event("")));
      token_ = position;
      holding_ = true;
    }
    if (holding_ && !piece.finish_reason) {
      ready.push_back(json_text(next_event(std::exchange(unsent_text_, {}))));
    }
    return ready;
  }

  std::string last_event(const Answer& answer) {
    Json event = next_event(unsent_text_);
    event["generated_text"] = generated_text(0, answer);
    if (call_.details) event["details"] = summary(answer);
    return json_text(event);
  }

 private:
  bool echoes() const { return call_.settings.echo.value_or(false); }

  bool is_special(Token token) const {
    return tokenizer_.decode({&token, 1}) != tokenizer_.decode({&token, 1}, false);
  }

  Json token_json(const TokenLogprob& token) const {
    return {{"id", token.token},
            {"text", token.bytes},
            {"logprob", token.logprob},
            {"special", is_special(token.token)}};
  }

  Json top_tokens(const PositionLogprobs& position) const {
    Json tokens = Json::array();
    for (const TokenLogprob& token : position.top) tokens.push_back(token_json(token));
    return tokens;
  }

  // Its text is what the answer gained, so that the events' texts join to the whole.
  Json next_event(const std::string& text) {
    holding_ = false;
    Json event = {{"index", ++sent_},
                  {"token", token_json(token_.chosen)},
                  {"generated_text", nullptr},
                  {"details", nullptr}};
    event["token"]["text"] = text;
    if (!token_.top.empty()) event["top_tokens"] = top_tokens(token_);
    return event;
  }

  std::string generated_text(std::size_t input, const Answer& answer) const {
    const auto& prompt = call_.inputs[input].get_ref<const std::string&>();
    std::string text = answer.completions.front().text;
    if (echoes()) {
      text.erase(0, text.starts_with(prompt) ? prompt.size()
                                             : tokenizer_.decode(answer.prompt_tokens).size());
    }
    return call_.full_text ? prompt + text : text;
  }

  Json summary(const Answer& answer) const {
    const Completion& completion = answer.completions.front();
    const bool ended = !completion.tokens.empty() && is_special(completion.tokens.back());
    const char* stopped = ended ? "eos_token" : "stop_sequence";
    return {
        {"finish_reason", completion.finish_reason == FinishReason::length ? "length" : stopped},
        {"generated_tokens", completion.tokens.size()},
        {"input_length", answer.prompt_tokens.size()},
        {"seed", call_.settings.seed ? Json(*call_.settings.seed) : Json()}};
  }

  TgiCall call_;
  const Tokenizer& tokenizer_;
  // Of a stream:
  PositionLogprobs token_;  // the newest
  bool holding_ = false;    // its event has not been sent
  std::string unsent_text_;
  int sent_ = 0;
};

Replier streamed_reply(const std::shared_ptr<TgiFormat>& format,
                       const std::shared_ptr<Exchange>& exchange) {
  const auto on_piece = [=](std::size_t, const Completion& piece) {
    for (const std::string& event : format->events(piece)) exchange->send_event(event);
  };
  const auto on_answers = [=](const std::vector<Answer>& answers) {
    exchange->send_event(format->last_event(answers.front()));
    exchange->end_events();
  };
  return {on_piece, on_answers};
}

Replier whole_reply(const std::shared_ptr<TgiFormat>& format,
                    const std::shared_ptr<Exchange>& exchange, bool as_list) {
  return {.on_answers = [=](const std::vector<Answer>& answers) {
    Json replies = Json::array();
    for (const Answer& answer : answers) replies.push_back(format->whole(replies.size(), answer));
    exchange->reply({.body = json_text(as_list ? replies : replies.front())});
  }};
}

void generate(Service& service, const Call& http, const Json& body, TgiRoute route) {
  const Served& served = service.served();
  const Tokenizer& tokenizer = served.required_tokenizer();
  const TgiCall call = parse_call(body, route, served);
  std::vector<Request> requests = requests_for(call.inputs, call.settings, "inputs");
  if (call.keep_tokens) {
    for (Request& request : requests) keep_last_tokens(request, *call.keep_tokens, tokenizer);
  }
  const auto format = std::make_shared<TgiFormat>(call, tokenizer);
  service.generate(requests, http.exchange,
                   call.stream ? streamed_reply(format, http.exchange)
                               : whole_reply(format, http.exchange, route == TgiRoute::either));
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
          {"max_input_tokens", model.has_encoder() ? model.context : model.context - 1},
          {"max_total_tokens", model.has_encoder() ? 2 * model.context : model.context},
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
