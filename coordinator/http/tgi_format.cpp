#include "coordinator/http/tgi_format.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "coordinator/http/fields.h"

namespace spillway {
namespace {

// As in TGI, naming any of the sampling settings turns sampling on, whatever `do_sample` says.
void choose_sampling(Json& fields, std::optional<bool> do_sample) {
  if (fields.contains("temperature")) return;
  if (do_sample.value_or(false) || fields.contains("top_k") || fields.contains("top_p")) {
    fields["temperature"] = 1;
  } else if (do_sample) {
    fields["temperature"] = 0;
  }
}

// Returns the request fields that they stand for.
Json read_parameters(Fields& parameters, TgiCall& call) {
  parameters.allow_only("n", {1});
  parameters.allow_only("best_of", {1});
  parameters.allow_only("typical_p", {1});
  parameters.allow_only("watermark", {false});
  parameters.allow_only("echo", {false});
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
  return fields;
}

void keep_last_tokens(Request& request, int count, const Tokenizer& tokenizer) {
  const std::vector<Token> tokens = tokenizer.encode(std::get<std::string>(request.prompt));
  if (std::ssize(tokens) <= count) return;
  if (!tokenizer.languages().empty()) refuse("`truncate` would cut off the language code");
  request.prompt = std::vector(tokens.end() - count, tokens.end());
}

}  // namespace

TgiCall parse_tgi_call(const Json& json, TgiRoute route, const Request& defaults,
                       const Tokenizer& tokenizer) {
  Fields body(json, "the body");
  TgiCall call;
  const bool asked_to_stream = body.flag("stream").value_or(false);
  call.stream = route == TgiRoute::either ? asked_to_stream : route == TgiRoute::generate_stream;
  const Json& inputs = body.required("inputs");
  if (inputs.is_array() && (route != TgiRoute::either || call.stream)) {
    refuse("`inputs` may be a list only on / and /invocations, without `stream`");
  }
  const Json texts = text_list(inputs, "inputs");
  const Json none = Json::object();
  const Json* given = body.take("parameters");
  Fields parameters(given ? *given : none, "`parameters`");
  const auto kept_tokens = parameters.count("truncate");
  const Request settings = parse_request(read_parameters(parameters, call), defaults);
  body.ignore({"model", "options"});  // both address Hugging Face's own hosting
  body.refuse_others();

  texts.get_to(call.inputs);
  call.requests = requests_for(texts, settings, "inputs");
  if (kept_tokens) {
    for (Request& request : call.requests) keep_last_tokens(request, *kept_tokens, tokenizer);
  }
  return call;
}

TgiFormat::TgiFormat(TgiCall call, const Tokenizer& tokenizer)
    : call_(std::move(call)), tokenizer_(tokenizer) {}

Json TgiFormat::whole(std::size_t input, const Answer& answer) const {
  Json reply = {{"generated_text", generated_text(input, answer)}};
  if (!call_.details) return reply;
  Json details = summary(answer);
  details.update(Json{{"prefill", Json::array()}, {"tokens", Json::array()}});
  const auto& logprobs = answer.completions.front().logprobs;
  const std::size_t prefill = settings().echo == true ? answer.prompt_tokens.size() : 0;
  for (std::size_t i = 0; i < logprobs.size(); ++i) {
    details[i < prefill ? "prefill" : "tokens"].push_back(token_json(logprobs[i].chosen));
    if (i >= prefill && !logprobs[i].top.empty()) {
      details["top_tokens"].push_back(top_tokens(logprobs[i]));
    }
  }
  reply["details"] = std::move(details);
  return reply;
}

std::vector<std::string> TgiFormat::events(const Completion& piece) {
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

std::string TgiFormat::last_event(const Answer& answer) {
  Json event = next_event(unsent_text_);
  event["generated_text"] = generated_text(0, answer);
  if (call_.details) event["details"] = summary(answer);
  return json_text(event);
}

bool TgiFormat::is_special(Token token) const {
  return tokenizer_.decode({&token, 1}) != tokenizer_.decode({&token, 1}, false);
}

Json TgiFormat::token_json(const TokenLogprob& token) const {
  return {{"id", token.token},
          {"text", token.bytes},
          {"logprob", token.logprob},
          {"special", is_special(token.token)}};
}

Json TgiFormat::top_tokens(const PositionLogprobs& position) const {
  Json tokens = Json::array();
  for (const TokenLogprob& token : position.top) tokens.push_back(token_json(token));
  return tokens;
}

// Its text is what the answer gained, so that the events' texts join to the whole.
Json TgiFormat::next_event(const std::string& text) {
  holding_ = false;
  Json event = {{"index", ++sent_},
                {"token", token_json(token_.chosen)},
                {"generated_text", nullptr},
                {"details", nullptr}};
  event["token"]["text"] = text;
  if (!token_.top.empty()) event["top_tokens"] = top_tokens(token_);
  return event;
}

std::string TgiFormat::generated_text(std::size_t input, const Answer& answer) const {
  const std::string& prompt = call_.inputs[input];
  std::string text = answer.completions.front().text;
  if (settings().echo == true) {
    text.erase(0, text.starts_with(prompt) ? prompt.size()
                                           : tokenizer_.decode(answer.prompt_tokens).size());
  }
  return call_.full_text ? prompt + text : text;
}

Json TgiFormat::summary(const Answer& answer) const {
  const Completion& completion = answer.completions.front();
  const bool ended = !completion.tokens.empty() && is_special(completion.tokens.back());
  const char* stopped = ended ? "eos_token" : "stop_sequence";
  return {{"finish_reason", completion.finish_reason == FinishReason::length ? "length" : stopped},
          {"generated_tokens", completion.tokens.size()},
          {"input_length", answer.prompt_tokens.size()},
          {"seed", settings().seed ? Json(*settings().seed) : Json()}};
}

}  // namespace spillway
