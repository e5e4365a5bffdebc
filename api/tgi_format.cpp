#include "api/tgi_format.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/fields.h"
#include "base/error.h"

namespace spillway {
namespace {

// Hugging Face's translation and summarization tasks nest the generation settings.
Json flat_parameters(const Json* given) {
  if (!given) return Json::object();
  const Json& nested = field(*given, "generate_parameters");
  if (nested.is_null()) return *given;
  if (!nested.is_object()) refuse("`generate_parameters` must be a JSON object");
  Json::object_t flat = nested.get_ref<const Json::object_t&>();
  for (const auto& [name, value] : given->get_ref<const Json::object_t&>()) {
    if (name != "generate_parameters" && !value.is_null()) flat.emplace_back(name, value);
  }
  return flat;
}

bool read_truncation(const std::string& strategy) {
  if (strategy == "longest_first" || strategy == "only_first") return true;
  if (strategy == "do_not_truncate") return false;
  refuse("`truncation` must be longest_first, only_first or do_not_truncate");
}

// Returns the request fields that they stand for.
Json read_parameters(Fields& parameters, TgiCall& call) {
  parameters.allow_only("n", {1});
  parameters.allow_only("best_of", {1});
  parameters.allow_only("echo", {false});
  call.full_text = parameters.flag("return_full_text").value_or(false);
  const bool prefill = parameters.flag("decoder_input_details").value_or(false);
  call.details = parameters.flag("details").value_or(false) || prefill;
  if (prefill && call.stream) refuse("`decoder_input_details` cannot be streamed");

  Json fields = parameters.take_request_fields();
  // TGI's `do_sample` is false by default. A call that says nothing of sampling gets the server's.
  if (fields.contains("temperature") || fields.contains("top_k") || fields.contains("top_p")) {
    fields.emplace("do_sample", false);
  }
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

// As in TGI, the special tokens that open a prompt stay, and count.
void keep_last_tokens(Request& request, int count, const Tokenizer& tokenizer) {
  if (count == 0) refuse("`truncate` must be at least 1");
  std::vector<Token> tokens = tokenizer.encode(std::get<std::string>(request.prompt));
  if (std::ssize(tokens) <= count) return;
  if (!tokenizer.languages().empty()) refuse("`truncate` would cut off the language code");
  const std::vector<Token> frame = tokenizer.encode("");
  const int opening =
      std::min<int>(std::ranges::mismatch(tokens, frame).in1 - tokens.begin(), count);
  tokens.erase(tokens.begin() + opening, tokens.end() - (count - opening));
  request.prompt = std::move(tokens);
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
  const Json given = flat_parameters(body.take("parameters"));
  Fields parameters(given, "`parameters`");
  const auto kept_tokens = parameters.count("truncate");
  const auto truncation = parameters.text("truncation");
  Request settings = prompt_settings(read_parameters(parameters, call), defaults);
  if (truncation) settings.truncate = read_truncation(*truncation);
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
  report_losses(answer.completions.front(), reply);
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

std::vector<std::string> TgiFormat::events(const Completion& delta) {
  std::vector<std::string> ready;
  unsent_text_ += delta.text;
  for (const PositionLogprobs& position : delta.logprobs) {
    if (holding_) ready.push_back(json_text(next_event("")));
    token_ = position;
    holding_ = true;
  }
  if (holding_ && !delta.finish_reason) {
    ready.push_back(json_text(next_event(std::exchange(unsent_text_, {}))));
  }
  return ready;
}

std::string TgiFormat::last_event(const Answer& answer) {
  Json event = next_event(unsent_text_);
  event["generated_text"] = generated_text(0, answer);
  report_losses(answer.completions.front(), event);
  if (call_.details) event["details"] = summary(answer);
  return json_text(event);
}

bool TgiFormat::is_special(Token token) const { return !tokenizer_.special_text(token).empty(); }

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

// Its text is the answer's delta, so that the events' texts add up to the whole answer.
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
