#include <algorithm>
#include <charconv>
#include <iterator>

#include "base/error.h"
#include "tokenizer/jinja/library.h"
#include "tokenizer/jinja/parser.h"

namespace spillway::jinja {
namespace {

using Kind = Lexeme::Kind;
using ArgumentList = std::function<Arguments(Scope&)>;

// Every operation is made through this, which counts it against the limits.
Expression operation(auto run) {
  return [run = std::move(run)](Scope& scope) -> Value {
    const Nested nested = step();
    return run(scope);
  };
}

Expression constant(Value value) {
  return operation([value = std::move(value)](Scope&) { return value; });
}

Expression binary(std::string name, Expression left, Expression right) {
  return operation(
      [name = std::move(name), left = std::move(left), right = std::move(right)](Scope& scope) {
        const Value first = left(scope);
        if (name == "and" || name == "or") {
          return first.truth() == (name == "or") ? first : right(scope);
        }
        if (name == "[]") return first.at(right(scope));
        return apply_operator(name, first, right(scope));
      });
}

Expression negation(Expression operand) {
  return operation(
      [operand = std::move(operand)](Scope& scope) { return !operand(scope).truth(); });
}

// A filter, test or method.
Expression application(auto apply, std::string name, Expression subject, ArgumentList arguments) {
  return operation([apply, name = std::move(name), subject = std::move(subject),
                    arguments = std::move(arguments)](Scope& scope) {
    const Value value = subject(scope);
    return apply(name, value, arguments(scope));
  });
}

List evaluate_all(const std::vector<Expression>& expressions, Scope& scope) {
  List values;
  values.reserve(expressions.size());
  for (const Expression& expression : expressions) values.push_back(expression(scope));
  return values;
}

Expression list_of(std::vector<Expression> items) {
  return operation([items = std::move(items)](Scope& scope) { return evaluate_all(items, scope); });
}

using Entries = std::vector<std::pair<Expression, Expression>>;

Dict evaluate_all(const Entries& entries, Scope& scope) {
  Dict dict;
  for (const auto& [key, value] : entries) put(dict, key(scope), value(scope));
  return dict;
}

// One function for each level of precedence, loosest first.
class Parser {
 public:
  explicit Parser(Lexemes& lexemes) : in_(lexemes) {}

  Expression conditional() {
    const Nested nested = in_.nest();
    Expression value = disjunction();
    while (in_.accept("if")) {
      Expression condition = disjunction();
      Expression otherwise = in_.accept("else") ? conditional() : constant({});
      value = operation([value = std::move(value), condition = std::move(condition),
                         otherwise = std::move(otherwise)](Scope& scope) {
        return condition(scope).truth() ? value(scope) : otherwise(scope);
      });
    }
    return value;
  }

  // Commas make a tuple without brackets.
  Expression tuple() {
    std::vector<Expression> items = {conditional()};
    if (!in_.at(",")) return std::move(items[0]);
    while (in_.accept(",") && !in_.at_any({"%}", "}}"})) items.push_back(conditional());
    return list_of(std::move(items));
  }

  Expression filters(Expression value) {
    while (in_.at_any({"|", "is"})) value = filter_or_test(std::move(value));
    return value;
  }

  Expression disjunction() { return chain({"or"}, &Parser::conjunction); }

 private:
  Expression conjunction() { return chain({"and"}, &Parser::inversion); }

  Expression inversion() {
    if (!in_.accept("not")) return comparison();
    const Nested nested = in_.nest();
    return negation(inversion());
  }

  // a < b < c means a < b and b < c.
  Expression comparison() {
    Expression first = sum();
    std::vector<std::pair<std::string, Expression>> links;
    while (in_.at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) ||
           (in_.at("not") && in_.at("in", 1))) {
      std::string name = in_.accept("not") ? "not " : "";
      name += in_.take().text;
      links.emplace_back(std::move(name), sum());
    }
    if (links.empty()) return first;
    return operation([first = std::move(first), links = std::move(links)](Scope& scope) {
      Value left = first(scope);
      for (const auto& [name, operand] : links) {
        Value right = operand(scope);
        if (!apply_operator(name, left, right).truth()) return false;
        left = std::move(right);
      }
      return true;
    });
  }

  Expression sum() { return chain({"+", "-"}, &Parser::concatenation); }
  Expression concatenation() { return chain({"~"}, &Parser::product); }
  Expression product() { return chain({"*", "/", "//", "%"}, &Parser::power); }
  Expression power() { return chain({"**"}, &Parser::filtered); }

  Expression chain(std::initializer_list<std::string_view> names, Expression (Parser::*operand)()) {
    Expression left = (this->*operand)();
    while (in_.at_any(names)) {
      std::string name = in_.take().text;
      left = binary(std::move(name), std::move(left), (this->*operand)());
    }
    return left;
  }

  Expression filtered() { return filters(signed_value()); }

  Expression filter_or_test(Expression value) {
    if (in_.take().text == "|") {
      std::string name = in_.name();
      return application(apply_filter, std::move(name), std::move(value), arguments());
    }
    const bool negated = in_.accept("not");
    std::string name = in_.name();
    value = application(apply_test, std::move(name), std::move(value), test_arguments());
    return negated ? negation(std::move(value)) : value;
  }

  Expression signed_value() {
    if (!in_.at_any({"-", "+"})) return accessed();
    const Nested nested = in_.nest();
    std::string sign = in_.take().text;
    return binary(std::move(sign), constant(Integer{0}), signed_value());
  }

  Expression accessed() {
    Expression value = primary();
    while (in_.at_any({".", "["})) {
      if (in_.take().text == "[") {
        value = subscript(std::move(value));
      } else if (in_.at("(", 1)) {
        std::string name = in_.name();
        value = application(call_method, std::move(name), std::move(value), arguments());
      } else {
        const bool is_index = in_.peek().kind == Kind::number;
        value = binary("[]", std::move(value), constant(is_index ? number() : Value(in_.name())));
      }
    }
    return value;
  }

  Expression subscript(Expression value) {
    std::vector<Expression> parts;  // start, stop and stride
    do parts.push_back(in_.at_any({":", "]"}) ? constant(None()) : conditional());
    while (parts.size() < 3 && in_.accept(":"));
    in_.expect("]");
    if (parts.size() == 1) return binary("[]", std::move(value), std::move(parts[0]));
    parts.resize(3, constant(None()));
    return operation([value = std::move(value), parts = std::move(parts)](Scope& scope) {
      const List bounds = evaluate_all(parts, scope);
      return slice(value(scope), bounds[0], bounds[1], bounds[2]);
    });
  }

  Expression primary() {
    if (in_.peek().kind == Kind::number) return constant(number());
    if (in_.peek().kind == Kind::string) {
      std::string text;
      while (in_.peek().kind == Kind::string) text += in_.take().text;
      return constant(std::move(text));
    }
    if (in_.accept("true") || in_.accept("True")) return constant(true);
    if (in_.accept("false") || in_.accept("False")) return constant(false);
    if (in_.accept("none") || in_.accept("None")) return constant(None());
    if (in_.accept("(")) return sequence(")");
    if (in_.accept("[")) return sequence("]");
    if (in_.accept("{")) return dict();
    if (in_.peek().kind != Kind::word) in_.unexpected("a value");
    std::string name = in_.name();
    return in_.at("(") ? call(std::move(name)) : variable(std::move(name));
  }

  static Expression variable(std::string name) {
    return operation([name = std::move(name)](Scope& scope) {
      const Value value = scope.get(name);
      // Templates ask `strftime_now is defined`.
      return value.is_defined() || !is_function(name) ? value : Value(true);
    });
  }

  Expression call(std::string name) {
    return operation([name = std::move(name), arguments = arguments()](Scope& scope) {
      const Value callee = scope.get(name);
      if (const auto* macro = callee.as<Macro>()) return (*macro)(arguments(scope), scope);
      if (!is_function(name)) refuse("the function `{}` is not supported", name);
      return call_function(name, arguments(scope));
    });
  }

  Value number() {
    const Lexeme& lexeme = in_.take();
    const auto read = [&](auto value) {
      const std::string& text = lexeme.text;
      if (std::from_chars(text.data(), text.data() + text.size(), value).ec != std::errc()) {
        refuse("line {}: {} is out of range", lexeme.line, text);
      }
      return Value(value);
    };
    return lexeme.text.find_first_of(".eE") == std::string::npos ? read(Integer{0}) : read(0.0);
  }

  // Reads items up to `closer`, and says whether a comma came among them.
  bool separated(std::string_view closer, const auto& read_item) {
    bool comma = false;
    while (!in_.at(closer)) {
      read_item();
      if (!in_.accept(",")) break;
      comma = true;
    }
    in_.expect(closer);
    return comma;
  }

  Expression sequence(std::string_view closer) {
    std::vector<Expression> items;
    const bool comma = separated(closer, [&] { items.push_back(conditional()); });
    if (closer == ")" && items.size() == 1 && !comma) return std::move(items[0]);
    return list_of(std::move(items));
  }

  Expression dict() {
    Entries entries;
    separated("}", [&] {
      Expression key = conditional();
      in_.expect(":");
      entries.emplace_back(std::move(key), conditional());
    });
    return operation(
        [entries = std::move(entries)](Scope& scope) { return evaluate_all(entries, scope); });
  }

  // None unless a bracket is next.
  ArgumentList arguments() {
    std::vector<Expression> positional;
    Entries named;
    Expression more_positional;  // *list
    Expression more_named;       // **dict
    const auto read_argument = [&] {
      if (!more_positional && in_.accept("*")) return void(more_positional = conditional());
      if (!more_named && in_.accept("**")) return void(more_named = conditional());
      if (!in_.at("=", 1)) return positional.push_back(conditional());
      Expression name = constant(in_.name());
      in_.take();
      named.emplace_back(std::move(name), conditional());
    };
    if (in_.accept("(")) separated(")", read_argument);
    return [positional = std::move(positional), named = std::move(named),
            more_positional = std::move(more_positional),
            more_named = std::move(more_named)](Scope& scope) {
      Arguments arguments{evaluate_all(positional, scope), evaluate_all(named, scope)};
      if (more_positional) {
        std::ranges::copy(more_positional(scope).items(), std::back_inserter(arguments.positional));
      }
      if (more_named) {
        const Value more = more_named(scope);
        for (const auto& [name, value] : more.dict()) put(arguments.named, name, value);
      }
      return arguments;
    };
  }

  // A test may take one without brackets: `x is divisibleby 3`.
  ArgumentList test_arguments() {
    const bool value_follows = in_.peek().kind == Kind::symbol
                                   ? in_.at_any({"[", "{"})
                                   : !in_.at_any({"and", "or", "if", "else", "is"});
    if (!value_follows) return arguments();
    return [value = accessed()](Scope& scope) { return Arguments{{value(scope)}}; };
  }

  Lexemes& in_;
};

}  // namespace

Expression parse_expression(Lexemes& lexemes) { return Parser(lexemes).conditional(); }
Expression parse_tuple(Lexemes& lexemes) { return Parser(lexemes).tuple(); }

Expression parse_filters(Lexemes& lexemes, Expression value) {
  return Parser(lexemes).filters(std::move(value));
}

Expression parse_without_condition(Lexemes& lexemes) { return Parser(lexemes).disjunction(); }

}  // namespace spillway::jinja
