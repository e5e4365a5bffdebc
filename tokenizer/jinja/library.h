#pragma once

#include <string>
#include <string_view>

#include "tokenizer/jinja/value.h"

// What templates can do with values. Each of these refuses a name that it does not know.
namespace spillway::jinja {

// Python's str, and its json.dumps with the arguments of transformers' `tojson`.
std::string to_text(const Value& value);
std::string to_json(const Value& value, const Arguments& arguments);

// + - * / // % ~ and the comparisons, `in` among them.
Value apply_operator(std::string_view name, const Value& left, const Value& right);
Value slice(const Value& value, const Value& start, const Value& stop, const Value& stride);

Value apply_filter(std::string_view name, const Value& value, const Arguments& arguments);
bool apply_test(std::string_view name, const Value& value, const Arguments& arguments);
Value call_method(std::string_view name, const Value& value, const Arguments& arguments);
Value call_function(std::string_view name, const Arguments& arguments);
bool is_function(std::string_view name);  // call_function takes only these

// A later entry with the same key replaces the earlier one.
void put(Dict& dict, Value key, Value value);

// The filter `title`, whose words end only at spaces, hyphens and opening brackets.
std::string title_words(std::string_view text);

// Python's white space is Unicode's and four separator controls.
std::string_view strip_spaces(std::string_view text, bool start, bool end);

}  // namespace spillway::jinja
