#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/options.h"

// Request fields, spelled as flags.
namespace spillway {

struct RequestFlag {
  enum class Kind {
    value,   // a number or other JSON, or else a word
    text,    // taken as it is
    texts,   // likewise, and may be repeated
    toggle,  // takes no value
    prompt,  // a JSON list, or else text; only `run` has these
  };

  std::string field;
  Kind kind = Kind::value;
  std::string placeholder = "VALUE";
  std::string help;
  std::string alias;

  // "--source-lang,--from"
  std::string names() const;
};

// One for each of `request_fields`.
std::vector<RequestFlag> request_flags();

// The words that followed each flag, by field.
using RequestWords = std::map<std::string, std::vector<std::string>>;

// Sets `defaults` and `defaults_json`. Refuses a wrong type or range.
void set_request_defaults(const RequestWords& given, ModelOptions& options);

}  // namespace spillway
