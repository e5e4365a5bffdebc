#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "tokenizer/jinja/limits.h"

namespace spillway::jinja {

class Value;
class Scope;
struct Arguments;

struct Undefined {};
struct None {};
using Integer = std::int64_t;
using List = std::vector<Value>;  // tuples and generators too
using Dict = std::vector<std::pair<Value, Value>>;
using Namespace = std::map<std::string, Value, std::less<>>;  // the only value that can change
using Macro = std::function<Value(const Arguments&, Scope&)>;

// A Python value. Copies are cheap; making one counts as work.
class Value {
 public:
  Value() = default;
  Value(None none) : data_(none) {}
  Value(bool flag) : data_(flag) {}
  Value(Integer integer) : data_(integer) {}
  Value(double number) : data_(number) {}
  Value(std::string text);
  Value(std::string_view text) : Value(std::string(text)) {}
  Value(const char* text) : Value(std::string(text)) {}
  Value(List list);
  Value(Dict dict);
  explicit Value(Namespace names);
  explicit Value(std::shared_ptr<Macro> macro) : data_(std::move(macro)) {}

  // Null if the value is of another type.
  template <typename T>
  const T* as() const {
    if constexpr (std::is_trivially_copyable_v<T>) {
      return std::get_if<T>(&data_);
    } else {
      const auto* shared = std::get_if<std::shared_ptr<T>>(&data_);
      return shared ? shared->get() : nullptr;
    }
  }

  bool is_defined() const { return !as<Undefined>(); }
  bool is_whole() const { return as<Integer>() || as<bool>(); }
  bool is_number() const { return is_whole() || as<double>(); }
  std::string_view type_name() const;

  // These refuse a value of another type.
  Integer integer() const;
  double number() const;
  const std::string& text() const;
  const Dict& dict() const;

  bool truth() const;
  Integer length() const;
  List items() const;  // what a loop visits

  // Undefined if there is no such key, attribute or index.
  Value at(const Value& key) const;
  void set_attribute(const std::string& name, Value value) const;

  bool operator==(const Value& other) const;
  std::partial_ordering operator<=>(const Value& other) const;

 private:
  void hold(const Value& item);
  [[noreturn]] void refuse_as(std::string_view wanted) const;

  std::variant<Undefined, None, bool, Integer, double, std::shared_ptr<std::string>,
               std::shared_ptr<List>, std::shared_ptr<Dict>, std::shared_ptr<Namespace>,
               std::shared_ptr<Macro>>
      data_;
  int nesting_ = 0;
};

// Namespaces can come to hold each other, in cycles or in chains too long to destroy recursively.
// This empties all that this thread has changed, when it ends.
struct NamespaceCleanup {
  NamespaceCleanup() = default;
  NamespaceCleanup(const NamespaceCleanup&) = delete;
  ~NamespaceCleanup();
};

struct Arguments {
  List positional;
  Dict named;

  // The argument at this position or of this name.
  Value get(std::size_t position, std::string_view name, const Value& absent = {}) const;

  // Refuses more than `count`, since one that is passed over would change the result.
  void at_most(std::size_t count, std::string_view callee) const;
};

// The variables of a template, of a macro's call or of one turn of a loop.
class Scope {
 public:
  explicit Scope(Scope* outer = nullptr) : outer_(outer) {}

  Value get(std::string_view name) const;
  void set(const std::string& name, Value value);
  Scope& outermost() { return outer_ ? outer_->outermost() : *this; }

 private:
  Scope* outer_;
  Namespace variables_;
};

}  // namespace spillway::jinja
