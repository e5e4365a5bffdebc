#include "coordinator/requests/answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "tokenizer/unicode.h"

namespace spillway {
namespace {

// As OpenAI does, spells out the bytes of a token that is only part of a character.
std::string token_text(const std::string& bytes) {
  if (tokenizing::find_invalid_utf8(bytes) == std::string_view::npos) return bytes;
  std::string spelled = "bytes:";
  for (const unsigned char byte : bytes) spelled += fmt::format("\\x{:02x}", byte);
  return spelled;
}

Json alternatives_json(const std::vector<TokenLogprob>& alternatives) {
  Json::object_t object;
  std::unordered_set<std::string> seen;  // tokens may share a text; the likeliest keeps it
  for (const TokenLogprob& alternative : alternatives) {
    std::string text = token_text(alternative.bytes);
    if (seen.insert(text).second) object.emplace_back(std::move(text), alternative.logprob);
  }
  return object;
}

}  // namespace

RequestError error_of(const Refusal& refusal) {
  const bool too_long = dynamic_cast<const LengthRefusal*>(&refusal) != nullptr;
  return {too_long ? RequestError::Kind::too_long : RequestError::Kind::invalid, refusal.what()};
}

const char* name_of(FinishReason reason) {
  return reason == FinishReason::stop ? "stop" : "length";
}

std::size_t count_characters(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

Json usage_json(std::size_t prompt_tokens, std::size_t completion_tokens) {
  return {{"prompt_tokens", prompt_tokens},
          {"completion_tokens", completion_tokens},
          {"total_tokens", prompt_tokens + completion_tokens}};
}

void report_losses(const Completion& completion, Json& reply) {
  if (completion.prompt_truncated) reply["prompt_truncated"] = true;
  if (completion.unknown_tokens == 0) return;
  reply["unknown_tokens"] = reply.value("unknown_tokens", 0) + completion.unknown_tokens;
}

Json logprobs_json(const std::vector<PositionLogprobs>& logprobs, std::size_t text_offset) {
  Json tokens = Json::array();
  Json chosen = Json::array();
  Json top = Json::array();
  Json offsets = Json::array();
  for (const PositionLogprobs& position : logprobs) {
    const bool scored = !std::isnan(position.chosen.logprob);
    tokens.push_back(token_text(position.chosen.bytes));
    chosen.push_back(scored ? Json(position.chosen.logprob) : Json());
    top.push_back(scored ? alternatives_json(position.top) : Json());
    offsets.push_back(text_offset);
    text_offset += count_characters(position.chosen.bytes);
  }
  return {{"tokens", std::move(tokens)},
          {"token_logprobs", std::move(chosen)},
          {"top_logprobs", std::move(top)},
          {"text_offset", std::move(offsets)}};
}

}  // namespace spillway
