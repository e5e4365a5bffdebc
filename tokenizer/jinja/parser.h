#pragma once

#include <functional>
#include <string>

#include "tokenizer/jinja/lexemes.h"
#include "tokenizer/jinja/value.h"

// Parsing gives functions that are ready to run, with no tree in between.
namespace spillway::jinja {

using Expression = std::function<Value(Scope&)>;

enum class Flow { onward, next_turn, leave_loop };
using Statement = std::function<Flow(Scope&, std::string& out)>;

Expression parse_expression(Lexemes& lexemes);

// An expression, or several with commas between them.
Expression parse_tuple(Lexemes& lexemes);

// `value` through the filters that come next, if any.
Expression parse_filters(Lexemes& lexemes, Expression value);

// An expression that stops before `if`, which in a loop's head picks the items.
Expression parse_without_condition(Lexemes& lexemes);

Statement parse_template(Lexemes& lexemes);

// What a statement writes.
std::string capture(const Statement& statement, Scope& scope);

}  // namespace spillway::jinja
