#include "coordinator/requests/chat_prompt.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "coordinator/requests/checkpoint_settings.h"
#include "tokenizer/unicode.h"

namespace spillway {
namespace {

Json message(const char* role, std::string content) {
  return {{"role", role}, {"content", std::move(content)}};
}

}  // namespace

bool is_instruct(const Model& model, const Tokenizer* tokenizer) {
  if (tokenizer == nullptr) return false;
  std::vector<Token> end_tokens = read_checkpoint_settings(model).end_tokens;
  if (const auto end = tokenizer->eos_token()) end_tokens.push_back(*end);
  return tokenizer->chat_turn_ends_with(end_tokens);
}

Request request_for_text(std::string text, Request defaults) {
  if (defaults.chat == true) {
    tokenizing::require_utf8(text, "the text");
    defaults.prompt = Chat{Json::array({message("user", std::move(text))}).dump()};
    return defaults;
  }
  if (!defaults.chat_template_kwargs.empty() || !defaults.add_generation_prompt) {
    refuse("the chat template's options do nothing for a raw prompt; add --chat");
  }
  defaults.prompt = std::move(text);
  return defaults;
}

std::vector<Token> encode_chat(const Tokenizer& tokenizer, const Request& request) {
  Json messages = parse_json(std::get<Chat>(request.prompt).messages, "`messages`");
  const Json& first_role = field(messages.at(0), "role");
  if (request.system && first_role != "system" && first_role != "developer") {
    messages.insert(messages.begin(), message("system", *request.system));
  }
  const Json variables = request.template_variables();
  return tokenizer.encode_chat(messages,
                               {.variables = &variables,
                                .add_generation_prompt = request.add_generation_prompt,
                                .continue_final_message = request.continue_final_message});
}

}  // namespace spillway
