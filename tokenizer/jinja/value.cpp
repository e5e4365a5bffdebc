#include "tokenizer/jinja/value.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "tokenizer/jinja/library.h"
#include "tokenizer/unicode.h"

namespace spillway::jinja {
namespace {

thread_local std::set<std::shared_ptr<Namespace>> changed_namespaces;

// Moves a container to the heap, where its `bytes` count as held until the last copy is gone.
template <typename T>
std::shared_ptr<T> share(T container, std::size_t bytes) {
  struct Counted {
    Counted(T container, std::size_t bytes) : held(bytes), container(std::move(container)) {}
    Held held;
    T container;
  };
  constexpr std::size_t overhead = 96;  // the shared block and the allocator's headers
  const auto counted = std::make_shared<Counted>(std::move(container), bytes + overhead);
  return {counted, &counted->container};
}

template <typename T>
std::shared_ptr<T> share_array(T array) {
  array.shrink_to_fit();
  const std::size_t bytes = array.size() * sizeof array[0];
  return share(std::move(array), bytes);
}

Value char_at(const Value& text, Integer index) {
  if (index < 0) index += text.length();
  return index >= 0 && index < text.length() ? slice(text, index, index + 1, None()) : Value();
}

Value item_at(const List& list, Integer index) {
  if (index < 0) index += std::ssize(list);
  return index >= 0 && index < std::ssize(list) ? list[index] : Value();
}

Value find_name(const Namespace& names, std::string_view name) {
  spend(name.size());
  const auto found = names.find(name);
  return found == names.end() ? Value() : found->second;
}

}  // namespace

Value::Value(std::string text) {
  spend(step_work + text.size());
  data_ = share_array(std::move(text));
}

Value::Value(List list) {
  for (const Value& item : list) hold(item);
  data_ = share_array(std::move(list));
}

Value::Value(Dict dict) {
  for (const auto& [key, item] : dict) {
    hold(key);
    hold(item);
  }
  data_ = share_array(std::move(dict));
}

Value::Value(Namespace names) : nesting_(1) {
  constexpr std::size_t entry_size = 112;
  for (const auto& entry : names) nesting_ = std::max(nesting_, entry.second.nesting_ + 1);
  if (nesting_ > max_value_nesting) refuse("a value nests deeper than {}", max_value_nesting);
  const std::size_t bytes = (names.size() + 1) * entry_size;
  data_ = share(std::move(names), bytes);
}

NamespaceCleanup::~NamespaceCleanup() {
  for (const auto& names : changed_namespaces) names->clear();
  changed_namespaces.clear();
}

void Value::hold(const Value& item) {
  spend(step_work);
  nesting_ = std::max(nesting_, item.nesting_ + 1);
  if (nesting_ > max_value_nesting) refuse("a value nests deeper than {}", max_value_nesting);
}

std::string_view Value::type_name() const {
  constexpr std::array names = {
      "an undefined value", "none",   "a boolean", "an integer",  "a float",
      "a string",           "a list", "a dict",    "a namespace", "a macro"};
  return names[data_.index()];
}

void Value::refuse_as(std::string_view wanted) const {
  refuse("{} is used as {}", type_name(), wanted);
}

Integer Value::integer() const {
  if (!is_whole()) refuse_as("an integer");
  return as<bool>() ? Integer{*as<bool>()} : *as<Integer>();
}

double Value::number() const {
  if (!is_number()) refuse_as("a number");
  return is_whole() ? static_cast<double>(integer()) : *as<double>();
}

const std::string& Value::text() const {
  const auto* text = as<std::string>();
  if (!text) refuse_as("a string");
  spend(text->size());
  return *text;
}

const Dict& Value::dict() const {
  const auto* dict = as<Dict>();
  if (!dict) refuse_as("a dict");
  return *dict;
}

bool Value::truth() const {
  if (is_number()) return number() != 0;
  if (const auto* text = as<std::string>()) return !text->empty();
  if (as<List>() || as<Dict>()) return length() > 0;
  return is_defined() && !as<None>();
}

Integer Value::length() const {
  if (const auto* list = as<List>()) return std::ssize(*list);
  if (const auto* dict = as<Dict>()) return std::ssize(*dict);
  if (!is_defined()) return 0;
  return static_cast<Integer>(tokenizing::count_chars(text()));
}

List Value::items() const {
  if (is_defined() && !as<List>() && !as<Dict>() && !as<std::string>()) refuse_as("a list");
  spend(step_work, length());
  if (const auto* list = as<List>()) return *list;
  List items;
  if (const auto* dict = as<Dict>()) {
    for (const auto& entry : *dict) items.push_back(entry.first);
  } else if (const auto* text = as<std::string>()) {
    for (std::size_t begin = 0, end = 0; begin < text->size(); begin = end) {
      tokenizing::next_char(*text, end);
      items.emplace_back(text->substr(begin, end - begin));
    }
  }
  return items;
}

Value Value::at(const Value& key) const {
  if (!is_defined()) {
    refuse("`{}` is read from an undefined value", key.as<std::string>() ? key.text() : "[]");
  }
  if (const auto* dict = as<Dict>()) {
    const auto found = std::ranges::find(*dict, key, &Dict::value_type::first);
    return found == dict->end() ? Value() : found->second;
  }
  if (as<Namespace>() && key.as<std::string>()) return find_name(*as<Namespace>(), key.text());
  if (as<List>() && key.is_whole()) return item_at(*as<List>(), key.integer());
  if (as<std::string>() && key.is_whole()) return char_at(*this, key.integer());
  return {};
}

void Value::set_attribute(const std::string& name, Value value) const {
  const auto* names = std::get_if<std::shared_ptr<Namespace>>(&data_);
  if (!names) refuse_as("a namespace");
  if (value.nesting_ > 0) changed_namespaces.insert(*names);
  spend(name.size());
  (**names)[name] = std::move(value);
}

bool Value::operator==(const Value& other) const {
  spend(step_work / 8);
  if (is_number() && other.is_number()) return std::is_eq(*this <=> other);
  if (data_.index() != other.data_.index()) return false;
  if (const auto* mine = as<std::string>()) {
    return mine->size() == other.as<std::string>()->size() && *mine == other.text();
  }
  if (const auto* list = as<List>()) return *list == *other.as<List>();
  if (const auto* dict = as<Dict>()) {
    return length() == other.length() && std::ranges::all_of(*dict, [&](const auto& entry) {
             return other.at(entry.first) == entry.second;
           });
  }
  return as<Namespace>() == other.as<Namespace>() && as<Macro>() == other.as<Macro>();
}

std::partial_ordering Value::operator<=>(const Value& other) const {
  if (is_whole() && other.is_whole()) return integer() <=> other.integer();
  if (is_number() && other.is_number()) return number() <=> other.number();
  if (as<std::string>() && other.as<std::string>()) return text() <=> other.text();
  if (as<List>() && other.as<List>()) {
    const auto [mine, theirs] = std::ranges::mismatch(*as<List>(), *other.as<List>());
    const bool differ = mine != as<List>()->end() && theirs != other.as<List>()->end();
    return differ ? *mine <=> *theirs : length() <=> other.length();
  }
  refuse("{} and {} cannot be put in order", type_name(), other.type_name());
}

Value Arguments::get(std::size_t position, std::string_view name, const Value& absent) const {
  if (position < positional.size()) return positional[position];
  for (const auto& [key, value] : named) {
    if (key.text() == name) return value;
  }
  return absent;
}

void Arguments::at_most(std::size_t count, std::string_view callee) const {
  if (positional.size() + named.size() <= count) return;
  refuse("`{}` is supported with at most {} arguments", callee, count);
}

Value Scope::get(std::string_view name) const {
  if (variables_.contains(name) || !outer_) return find_name(variables_, name);
  return outer_->get(name);
}

void Scope::set(const std::string& name, Value value) {
  spend(step_work + name.size());
  variables_[name] = std::move(value);
}

}  // namespace spillway::jinja
