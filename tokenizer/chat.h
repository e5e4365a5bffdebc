#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.h"
#include "tokenizer/files/settings.h"
#include "tokenizer/jinja/template.h"
#include "tokenizer/tokenizer.h"

namespace spillway::tokenizing {

// Writes a conversation as the prompt for its next answer.
class ChatFormat {
 public:
  explicit ChatFormat(const Settings& settings);

  // Refuses a message, or a field of one, that the template would drop.
  std::string render(const Json& messages, const ChatOptions& options) const;

  // What the checkpoint's template may write after an assistant's answer; empty without one.
  std::string turn_ending() const;

  // A checkpoint's own template writes BOS itself wherever it wants one.
  bool writes_special_tokens() const { return from_checkpoint_; }

 private:
  bool mentions(std::string_view word) const;
  Json template_message(const Json& message) const;
  void refuse_dropped_messages(Json chat, const ChatOptions& options) const;
  std::string apply(Json chat, const ChatOptions& options) const;
  std::string apply_open_ended(Json chat, const ChatOptions& options) const;

  bool from_checkpoint_;
  std::string source_;
  std::optional<jinja::Template> template_;
  std::string why_unusable_;  // kept until a chat is asked for, since plain prompts still work
  std::map<std::string, std::string> special_tokens_;
};

}  // namespace spillway::tokenizing
