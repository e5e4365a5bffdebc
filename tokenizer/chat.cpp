#include "tokenizer/chat.h"

#include "tokenizer/files/fields.h"

namespace spillway::tokenizing {
namespace {

// PolyLM, a GPT-2 with Llama's tokenizer, gives its format only in its model card.
constexpr std::string_view polylm_template =
    "{% for message in messages %}<|{{ message.role }}|>\n{{ message.content }}\n{% endfor %}"
    "{{ '<|assistant|>\\n' }}";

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

Json checked_messages(Json messages) {
  if (!messages.is_array() || messages.empty()) refuse("`messages` must be a non-empty list");
  for (Json& message : messages) {
    if (text_field(message, "role").empty()) refuse("each of `messages` needs a `role`");
    const Json& content = field(message, "content");
    if (content.is_array()) {
      message["content"] = join_text_parts(content);
    } else if (!content.is_string() && !(content.is_null() && message.contains("tool_calls"))) {
      refuse("each of `messages` needs a `content` that is text");
    }
  }
  return messages;
}

}  // namespace

ChatFormat::ChatFormat(const Settings& settings)
    : from_checkpoint_(!settings.chat_template.empty()) {
  for (const auto& [role, token] : settings.named) special_tokens_[role] = token.text;
  if (!from_checkpoint_ && !is_polylm(settings)) {
    why_unusable_ = "this model has no chat template; send a `prompt` instead of `messages`";
    return;
  }
  try {
    template_.emplace(from_checkpoint_ ? settings.chat_template : polylm_template);
  } catch (const Refusal& refusal) {
    why_unusable_ = fmt::format("this model's chat template cannot be used: {}", refusal.what());
  }
}

std::string ChatFormat::render(const Json& messages) const {
  if (!template_) throw Refusal(why_unusable_);
  Json variables = special_tokens_;
  variables["messages"] = checked_messages(messages);
  variables["add_generation_prompt"] = true;
  variables["tools"] = nullptr;
  variables["documents"] = nullptr;
  try {
    return template_->render(variables);
  } catch (const Refusal& refusal) {
    refuse("the chat template refused these messages: {}", refusal.what());
  }
}

}  // namespace spillway::tokenizing
