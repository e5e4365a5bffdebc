#include "tokenizer/chat.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "tokenizer/files/fields.h"
#include "tokenizer/unicode.h"

namespace spillway::tokenizing {
namespace {

// PolyLM, a GPT-2 with Llama's tokenizer, gives its format only in its model card.
constexpr std::string_view polylm_template =
    "{% for message in messages %}<|{{ message.role }}|>\n{{ message.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|assistant|>\\n' }}{% endif %}";

// Clients send these back with earlier answers, and a prompt loses nothing without them.
constexpr std::array<std::string_view, 6> optional_message_fields = {
    "name", "tool_call_id", "refusal", "annotations", "reasoning", "reasoning_content"};

// A marker shows where a template puts a message. Digits pass unchanged through its filters.
constexpr std::string_view marker_prefix = "90417352";
constexpr std::size_t marker_digits = 8;

std::string marker(std::size_t index) {
  return fmt::format("{}{:0{}}", marker_prefix, index, marker_digits);
}

bool is_polylm(const Settings& settings) {
  return settings.model_type == "gpt2" && settings.tokenizer_class == "LlamaTokenizer";
}

// OpenAI's clients may send a list of parts, where the templates of text models expect a string.
std::string join_text_parts(const Json& parts) {
  std::string text;
  for (const Json& part : parts) {
    const std::string type = text_field(part, "type");
    if (type != "text") refuse("a message has a part of type `{}`, but only text is read", type);
    if (&part != &parts.front()) text += '\n';
    text += text_field(part, "text");
  }
  return text;
}

// OpenAI sends a call's arguments as JSON text, where templates expect an object.
void parse_tool_arguments(Json& calls) {
  for (Json& call : calls) {
    const Json& arguments = field(field(call, "function"), "arguments");
    if (!arguments.is_string()) continue;
    call["function"]["arguments"] =
        parse_json(arguments.get<std::string>(), "a tool call's `arguments`");
  }
}

}  // namespace

ChatFormat::ChatFormat(const Settings& settings)
    : from_checkpoint_(!settings.chat_template.empty()),
      source_(from_checkpoint_ ? settings.chat_template : polylm_template) {
  for (const auto& [role, token] : settings.named) special_tokens_[role] = token.text;
  if (!from_checkpoint_ && !is_polylm(settings)) {
    why_unusable_ = "this model has no chat template; send a `prompt` instead of `messages`";
    return;
  }
  try {
    template_.emplace(source_);
  } catch (const Refusal& refusal) {
    why_unusable_ = fmt::format(
        "this model's chat template cannot be used: {}; `prompt` and --raw work without it",
        refusal.what());
  }
}

std::string ChatFormat::render(const Json& messages, const ChatOptions& options) const {
  if (!template_) throw Refusal(why_unusable_);
  if (!messages.is_array() || messages.empty()) refuse("`messages` must be a non-empty list");
  Json chat = Json::array();
  for (const Json& message : messages) chat.push_back(template_message(message));
  refuse_dropped_messages(chat, options);
  return options.continue_final_message ? apply_open_ended(std::move(chat), options)
                                        : apply(std::move(chat), options);
}

std::string ChatFormat::turn_ending() const {
  if (!from_checkpoint_) return {};
  try {
    if (!template_) throw Refusal(why_unusable_);
    std::string endings;
    Json chat = Json::array();
    // Some templates end an answer only if it is the last message, and others only if it is not.
    for (const char* role : {"user", "assistant", "user"}) {
      chat.push_back({{"role", role}, {"content", marker(chat.size())}});
      if (chat.size() == 1) continue;
      const std::string text = apply(chat, {.add_generation_prompt = false});
      const std::size_t answer = text.find(marker(1));
      if (answer != std::string::npos)
        endings += text.substr(answer, text.find(marker(2)) - answer);
    }
    return endings;
  } catch (const Refusal&) {
    // An instruct model must then report its template's error, not answer a raw prompt.
    const auto end = special_tokens_.find("eos_token");
    return end != special_tokens_.end() && mentions("eos_token") ? source_ + end->second : source_;
  }
}

bool ChatFormat::mentions(std::string_view word) const {
  return source_.find(word) != std::string::npos;
}

Json ChatFormat::template_message(const Json& message) const {
  std::string role = text_field(message, "role");
  if (role.empty()) refuse("each of `messages` needs a `role`");
  // OpenAI's newer name for the system role, which few templates know.
  if (role == "developer" && !mentions("'developer'") && !mentions("\"developer\"")) {
    role = "system";
  }
  Json::object_t plain = {{"role", role}, {"content", field(message, "content")}};
  for (const auto& [name, value] : message.get_ref<const Json::object_t&>()) {
    // Templates test whether a field is there, so an empty one is left out.
    if (name == "role" || name == "content" || value.empty()) continue;
    if (std::ranges::count(optional_message_fields, name) == 0 && !mentions("." + name) &&
        !mentions("'" + name + "'") && !mentions('"' + name + '"')) {
      refuse("a message has the field `{}`, which this model's chat template would drop", name);
    }
    plain.emplace_back(name, value);
    if (name == "tool_calls") parse_tool_arguments(plain.back().second);
  }

  Json& content = plain.at("content");
  if (content.is_array()) {
    content = join_text_parts(content);
  } else if (content.is_null() && role == "assistant") {
    if (plain.count("tool_calls") == 0) content = "";
  } else if (!content.is_string()) {
    refuse("each of `messages` needs a `content` that is text");
  }
  return plain;
}

// Most templates pass over a role that they do not know, or a system message that is not first.
void ChatFormat::refuse_dropped_messages(Json chat, const ChatOptions& options) const {
  std::vector<bool> missing(chat.size());
  for (std::size_t index = 0; index < chat.size(); ++index) {
    Json& content = chat[index]["content"];
    missing[index] = content.is_string() && !trim(content.get_ref<std::string&>()).empty();
    if (missing[index]) content = marker(index);
  }
  const std::string text = apply(chat, options);
  for (std::size_t at = 0; (at = text.find(marker_prefix, at)) != std::string::npos;) {
    at += marker_prefix.size();
    const std::string_view digits = std::string_view(text).substr(at, marker_digits);
    std::size_t index = chat.size();
    std::from_chars(digits.data(), digits.data() + digits.size(), index);
    if (index < chat.size()) missing[index] = false;
  }
  for (std::size_t index = 0; index < chat.size(); ++index) {
    if (!missing[index]) continue;
    refuse("this model's chat template would drop message {} of the chat, whose role is `{}`",
           index + 1, text_field(chat[index], "role"));
  }
}

std::string ChatFormat::apply(Json chat, const ChatOptions& options) const {
  Json variables = special_tokens_;
  variables["tools"] = nullptr;
  variables["documents"] = nullptr;
  if (options.variables) variables.update(*options.variables);
  variables["messages"] = std::move(chat);
  variables["add_generation_prompt"] = options.add_generation_prompt;
  try {
    return template_->render(variables);
  } catch (const Refusal& refusal) {
    refuse("the chat template refused these messages: {}", refusal.what());
  }
}

// As in transformers, the prompt ends where the last message's text does. The space after the
// marker shows whether the template trims that text.
std::string ChatFormat::apply_open_ended(Json chat, const ChatOptions& options) const {
  const std::string end = marker(chat.size());
  chat.back()["content"] = text_field(chat.back(), "content") + end + " ";
  const std::string text = apply(std::move(chat), options);
  const std::size_t at = text.rfind(end);
  if (at == std::string::npos) {
    refuse("`continue_final_message` is set, but the chat template drops the last message");
  }
  const std::string_view open = std::string_view(text).substr(0, at);
  return std::string(text[at + end.size()] == ' ' ? open : trim_end(open));
}

}  // namespace spillway::tokenizing
