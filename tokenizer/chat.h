#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/json.h"
#include "tokenizer/files/settings.h"
#include "tokenizer/jinja/template.h"

namespace spillway::tokenizing {

// Writes a conversation as the prompt for its next answer.
class ChatFormat {
 public:
  explicit ChatFormat(const Settings& settings);

  std::string render(const Json& messages) const;

  // A checkpoint's own template writes BOS itself wherever it wants one.
  bool writes_special_tokens() const { return from_checkpoint_; }

 private:
  bool from_checkpoint_;
  std::optional<jinja::Template> template_;
  std::string why_unusable_;  // kept until a chat is asked for, since plain prompts still work
  std::map<std::string, std::string> special_tokens_;
};

}  // namespace spillway::tokenizing
