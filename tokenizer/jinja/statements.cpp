#include <algorithm>

#include "base/error.h"
#include "tokenizer/jinja/library.h"
#include "tokenizer/jinja/parser.h"

namespace spillway::jinja {
namespace {

using Kind = Lexeme::Kind;
using Names = std::vector<std::string>;

// Several names unpack the value.
void assign(const Names& names, const Value& value, Scope& scope) {
  if (names.size() == 1) return scope.set(names[0], value);
  const List items = value.items();
  if (items.size() != names.size()) {
    refuse("{} values cannot be unpacked into {} names", items.size(), names.size());
  }
  for (std::size_t i = 0; i < names.size(); ++i) scope.set(names[i], items[i]);
}

struct Loop {
  Names names;
  Expression items;
  Expression condition;  // may be empty
  Statement body;
  Statement if_empty;  // may be empty

  Flow operator()(Scope& scope, std::string& out) const {
    List chosen = items(scope).items();
    const Held held(chosen.size() * sizeof(Value));
    std::erase_if(chosen, [&](const Value& item) { return !picks(item, scope); });
    for (Integer index = 0; index < std::ssize(chosen); ++index) {
      Scope turn(&scope);
      assign(names, chosen[index], turn);
      turn.set("loop", describe_turn(chosen, index));
      if (body(turn, out) == Flow::leave_loop) break;
    }
    Scope inner(&scope);
    return chosen.empty() && if_empty ? if_empty(inner, out) : Flow::onward;
  }

  bool picks(const Value& item, Scope& scope) const {
    if (!condition) return true;
    Scope trial(&scope);
    assign(names, item, trial);
    return condition(trial).truth();
  }

  static Value describe_turn(const List& items, Integer index) {
    const Integer length = std::ssize(items);
    const bool first = index == 0;
    const bool last = index + 1 == length;
    spend(step_work, 8);
    return Value(Namespace{{"index0", index},
                           {"index", index + 1},
                           {"revindex", length - index},
                           {"revindex0", length - index - 1},
                           {"length", length},
                           {"depth", Integer{1}},
                           {"depth0", Integer{0}},
                           {"first", first},
                           {"last", last},
                           {"previtem", first ? Value() : items[index - 1]},
                           {"nextitem", last ? Value() : items[index + 1]}});
  }
};

struct MacroDefinition {
  std::string name;
  std::vector<std::pair<std::string, Expression>> parameters;  // each with its default, if any
  Statement body;

  Value operator()(const Arguments& arguments, Scope& caller) const {
    arguments.at_most(parameters.size(), name);
    Scope scope(&caller.outermost());
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const auto& [parameter, by_default] = parameters[i];
      const Value given = arguments.get(i, parameter);
      scope.set(parameter, given.is_defined() || !by_default ? given : by_default(scope));
    }
    return capture(body, scope);
  }
};

class Parser {
 public:
  explicit Parser(Lexemes& lexemes) : in_(lexemes) {}

  // Reads up to the tag that one of `ends` opens, and stops at that keyword.
  Statement block(std::initializer_list<std::string_view> ends) {
    const Nested nested = in_.nest();
    std::vector<Statement> statements;
    while (in_.peek().kind != Kind::end && !(in_.at("{%") && in_.at_any(ends, 1))) {
      statements.push_back(statement());
    }
    in_.accept("{%");
    return [statements = std::move(statements)](Scope& scope, std::string& out) {
      const Nested running = step();
      for (const Statement& statement : statements) {
        if (const Flow flow = statement(scope, out); flow != Flow::onward) return flow;
      }
      return Flow::onward;
    };
  }

 private:
  // Reads from the end of a block's opening tag through its closing tag.
  Statement block_through(std::string_view end) {
    in_.expect("%}");
    Statement body = block({end});
    in_.expect(end);
    in_.expect("%}");
    return body;
  }

  Statement statement() {
    if (in_.peek().kind == Kind::text) {
      return print([text = Value(in_.take().text)](Scope&) { return text; });
    }
    if (in_.accept("{{")) {
      Statement printing = print(parse_tuple(in_));
      in_.expect("}}");
      return printing;
    }
    in_.expect("{%");
    const int line = in_.peek().line;
    const std::string keyword = in_.name();
    if (keyword == "if") return choice();
    if (keyword == "for") return loop();
    if (keyword == "set") return assignment();
    if (keyword == "generation") return block_through("endgeneration");  // a mark for training
    if (keyword == "macro" && scopes_ == 0) return macro();
    if ((keyword == "break" || keyword == "continue") && scopes_ > 0) {
      in_.expect("%}");
      const Flow flow = keyword == "break" ? Flow::leave_loop : Flow::next_turn;
      return [flow](Scope&, std::string&) { return flow; };
    }
    refuse("line {}: the tag `{}` is not supported here", line, keyword);
  }

  static Statement print(Expression value) {
    return [value = std::move(value)](Scope& scope, std::string& out) {
      const Value printed = value(scope);
      const Value text = printed.as<std::string>() ? printed : to_text(printed);
      require_memory(out.size() + text.as<std::string>()->size());
      out += text.text();
      return Flow::onward;
    };
  }

  Statement choice() {
    std::vector<std::pair<Expression, Statement>> branches;
    do {
      Expression condition = parse_expression(in_);
      in_.expect("%}");
      branches.emplace_back(std::move(condition), block({"elif", "else", "endif"}));
    } while (in_.accept("elif"));
    return [branches = std::move(branches), otherwise = last_branch("endif")](Scope& scope,
                                                                              std::string& out) {
      for (const auto& [condition, body] : branches) {
        if (condition(scope).truth()) return body(scope, out);
      }
      return otherwise ? otherwise(scope, out) : Flow::onward;
    };
  }

  // The `else` block if there is one, and the closing tag.
  Statement last_branch(std::string_view end) {
    if (in_.accept("else")) return block_through(end);
    in_.expect(end);
    in_.expect("%}");
    return {};
  }

  Names names() {
    const bool bracketed = in_.accept("(");
    Names names;
    do names.push_back(in_.name());
    while (in_.accept(","));
    if (bracketed) in_.expect(")");
    return names;
  }

  Statement loop() {
    const Nested scope(scopes_, max_source_nesting);
    Loop loop{.names = names()};
    in_.expect("in");
    loop.items = parse_without_condition(in_);
    if (in_.accept("if")) loop.condition = parse_expression(in_);
    in_.expect("%}");
    loop.body = block({"else", "endfor"});
    loop.if_empty = last_branch("endfor");
    return loop;
  }

  Statement assignment() {
    Names targets = names();
    std::string attribute = targets.size() == 1 && in_.accept(".") ? in_.name() : "";
    return [targets = std::move(targets), attribute = std::move(attribute),
            value = assigned_value()](Scope& scope, std::string&) {
      if (attribute.empty()) {
        assign(targets, value(scope), scope);
      } else {
        scope.get(targets[0]).set_attribute(attribute, value(scope));
      }
      return Flow::onward;
    };
  }

  Expression assigned_value() {
    if (in_.accept("=")) {
      Expression value = parse_tuple(in_);
      in_.expect("%}");
      return value;
    }
    const auto body = std::make_shared<Statement>();  // it comes after its filters
    Expression value = parse_filters(in_, [body](Scope& scope) {
      Scope inner(&scope);
      return Value(capture(*body, inner));
    });
    *body = block_through("endset");
    return value;
  }

  // Only outside loops and macros, so that a macro needs no variables but the template's own.
  Statement macro() {
    const Nested scope(scopes_, max_source_nesting);
    MacroDefinition definition{.name = in_.name()};
    in_.expect("(");
    while (!in_.at(")")) {
      std::string parameter = in_.name();
      definition.parameters.emplace_back(std::move(parameter),
                                         in_.accept("=") ? parse_expression(in_) : Expression());
      if (!in_.accept(",")) break;
    }
    in_.expect(")");
    definition.body = block_through("endmacro");
    std::string name = definition.name;
    return [name = std::move(name), macro = Value(std::make_shared<Macro>(std::move(definition)))](
               Scope& variables, std::string&) {
      variables.set(name, macro);
      return Flow::onward;
    };
  }

  Lexemes& in_;
  int scopes_ = 0;  // the loops and macros around what is being read
};

}  // namespace

Statement parse_template(Lexemes& lexemes) { return Parser(lexemes).block({}); }

std::string capture(const Statement& statement, Scope& scope) {
  std::string out;
  statement(scope, out);
  return out;
}

}  // namespace spillway::jinja
