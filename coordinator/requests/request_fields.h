#pragma once

#include <span>
#include <string_view>

#include "coordinator/requests/request.h"

// The one table of request fields, which the command line, batch rows and every HTTP API read.
namespace spillway {

struct FieldValue;

enum class FlagKind {
  none,    // the field has no flag
  value,   // a number or other JSON, or else a word
  text,    // taken as it is
  texts,   // likewise, and may be repeated
  file,    // the name of a file that holds the text
  toggle,  // takes no value
  prompt,  // a JSON list, or else text; only `run` has these
};

struct RequestField {
  std::string_view name;  // the flag is this with "-" for "_"
  void (*read)(const FieldValue& field, Request& request) = nullptr;
  FlagKind flag = FlagKind::none;
  std::string_view placeholder;
  std::string_view help;
  std::string_view alias;  // a second flag
};

// In the order in which they are parsed.
std::span<const RequestField> request_field_table();

}  // namespace spillway
