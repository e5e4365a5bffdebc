#include "api/openai_format.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "api/fields.h"
#include "base/error.h"

namespace spillway {
namespace {

bool is_chat(const OpenAiCall& call) { return call.endpoint == OpenAiEndpoint::chat; }

std::vector<Request> chat_requests(Fields& body, const Request& defaults) {
  Json fields = body.take_request_fields();
  fields["messages"] = body.required("messages");
  body.ignore({"parallel_tool_calls", "prediction"});
  return {parse_request(fields, defaults)};
}

std::vector<Request> completion_requests(Fields& body, const Request& defaults) {
  const Request settings = prompt_settings(body.take_request_fields(), defaults);
  const Json& prompt = body.required("prompt");
  const bool several = prompt.is_array() && !prompt.empty() && !prompt.front().is_number();
  return requests_for(several ? prompt : Json::array({prompt}), settings, "prompt");
}

Json chat_token(const TokenLogprob& token) {
  return {{"token", token.bytes},
          {"logprob", token.logprob},
          {"bytes", std::vector<unsigned char>(token.bytes.begin(), token.bytes.end())}};
}

// As JSON values, log-probabilities take several times the memory of their text. So a reply is
// written out a part at a time, each at the end of `body`.
void write_chat_logprobs(std::string& body, const std::vector<PositionLogprobs>& logprobs) {
  body += R"({"content":[)";
  for (const PositionLogprobs& position : logprobs) {
    Json token = chat_token(position.chosen);
    Json& top = token["top_logprobs"] = Json::array();
    std::ranges::transform(position.top, std::back_inserter(top), chat_token);
    if (&position != &logprobs.front()) body += ',';
    body += json_text(token);
  }
  body += "]}";
}

// `text` goes under the name that the endpoint gives it.
Json choice_fields(const OpenAiCall& call, const char* name, Json text,
                   const Completion& completion) {
  Json fields = {{"finish_reason", nullptr}, {name, std::move(text)}};
  if (completion.finish_reason) fields["finish_reason"] = name_of(*completion.finish_reason);
  if (call.requests.front().return_token_ids == true) fields["token_ids"] = completion.tokens;
  report_losses(completion, fields);
  return fields;
}

void write_choice(std::string& body, const OpenAiCall& call, std::size_t index, const Json& fields,
                  const Completion& completion, std::size_t text_offset) {
  body += fmt::format(R"({{"index":{},"logprobs":)", index);
  if (!call.requests.front().logprobs) {
    body += "null";
  } else if (is_chat(call)) {
    write_chat_logprobs(body, completion.logprobs);
  } else {
    body += json_text(logprobs_json(completion.logprobs, text_offset));
  }
  body.append(",").append(json_text(fields), 1);  // without its opening brace
}

// The body up to the first choice.
std::string open_body(const OpenAiCall& call, const OpenAiLabel& label, bool chunk) {
  const char* chat_object = chunk ? "chat.completion.chunk" : "chat.completion";
  return fmt::format(R"({{"id":"{}-{}","object":"{}","created":{},"model":{},"choices":[)",
                     is_chat(call) ? "chatcmpl" : "cmpl", label.id,
                     is_chat(call) ? chat_object : "text_completion", label.created,
                     json_text(label.model));
}

std::string close_with_usage(std::span<const Answer> answers) {
  std::size_t prompt = 0;
  std::size_t generated = 0;
  for (const Answer& answer : answers) {
    prompt += answer.prompt_tokens.size();
    for (const Completion& completion : answer.completions) generated += completion.tokens.size();
  }
  return fmt::format(R"(],"usage":{}}})", json_text(usage_json(prompt, generated)));
}

}  // namespace

OpenAiEndpoint openai_endpoint(std::string_view url) {
  if (url == "/v1/completions") return OpenAiEndpoint::completions;
  if (url == "/v1/chat/completions") return OpenAiEndpoint::chat;
  refuse("the endpoint {} is not supported, only /v1/completions and /v1/chat/completions", url);
}

OpenAiCall parse_openai_call(OpenAiEndpoint endpoint, const Json& body, const Request& defaults) {
  Fields fields(body, "the body");
  OpenAiCall call{.endpoint = endpoint, .stream = fields.flag("stream").value_or(false)};
  call.requests =
      is_chat(call) ? chat_requests(fields, defaults) : completion_requests(fields, defaults);
  if (const Json* options = fields.take("stream_options")) {
    call.stream_usage = Fields(*options, "`stream_options`").flag("include_usage").value_or(false);
  }
  fields.ignore({"model", "user", "metadata", "store", "service_tier", "safety_identifier",
                 "prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"});
  fields.refuse_others();
  return call;
}

std::string openai_response(const OpenAiCall& call, const OpenAiLabel& label,
                            std::span<const Answer> answers) {
  std::string body = open_body(call, label, false);
  std::size_t index = 0;
  for (const Answer& answer : answers) {
    for (const Completion& completion : answer.completions) {
      Json text = completion.text;
      if (is_chat(call)) text = {{"role", "assistant"}, {"content", std::move(text)}};
      Json fields =
          choice_fields(call, is_chat(call) ? "message" : "text", std::move(text), completion);
      if (fields.contains("token_ids")) fields["prompt_token_ids"] = answer.prompt_tokens;
      if (index > 0) body += ',';
      write_choice(body, call, index++, fields, completion, 0);
    }
  }
  body += close_with_usage(answers);
  return body;
}

OpenAiChunks::OpenAiChunks(OpenAiCall call, OpenAiLabel label, int answers_each)
    : call_(std::move(call)),
      label_(std::move(label)),
      answers_each_(answers_each),
      choices_(call_.requests.size() * answers_each) {}

std::string OpenAiChunks::chunk(std::size_t request, const Completion& delta) {
  const std::size_t index = request * answers_each_ + delta.index;
  ChoiceState& choice = choices_.at(index);
  Json text = delta.text;
  if (is_chat(call_)) {
    text = {{"content", std::move(text)}};
    if (!choice.started) text["role"] = "assistant";
  }
  std::string body = open_body(call_, label_, true);
  write_choice(body, call_, index,
               choice_fields(call_, is_chat(call_) ? "delta" : "text", std::move(text), delta),
               delta, choice.characters);
  choice.started = true;
  for (const auto& position : delta.logprobs) {
    choice.characters += count_characters(position.chosen.bytes);
  }
  return std::move(body) + "]}";
}

std::optional<std::string> OpenAiChunks::usage(std::span<const Answer> answers) const {
  if (!call_.stream_usage) return std::nullopt;
  return open_body(call_, label_, true) + close_with_usage(answers);
}

int http_status(const RequestError& error) {
  using Kind = RequestError::Kind;
  if (error.kind == Kind::invalid || error.kind == Kind::too_long) return 400;
  return error.kind == Kind::failed ? 500 : 503;
}

const char* error_code(const RequestError& error) {
  return error.kind == RequestError::Kind::too_long ? "context_length_exceeded" : nullptr;
}

Json openai_error(int status, std::string_view message, const char* code) {
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                     : status == 401 ? "authentication_error"
                                     : "invalid_request_error";
  return {{"error",
           {{"message", message},
            {"type", type},
            {"param", nullptr},
            {"code", code ? Json(code) : Json()}}}};
}

}  // namespace spillway
