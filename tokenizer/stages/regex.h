#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string_view>

namespace spillway::tokenizing {

// A pattern from tokenizer.json, compiled to machine code. Copies share it, across threads too.
class Regex {
 public:
  struct Match {
    std::size_t begin;
    std::size_t end;
  };

  explicit Regex(std::string_view pattern);
  static Regex literal(std::string_view text);

  // The first match that is not empty, from a character's start in valid UTF-8.
  std::optional<Match> find(std::string_view text, std::size_t from) const;

 private:
  struct Code;
  std::shared_ptr<const Code> code_;
};

}  // namespace spillway::tokenizing
