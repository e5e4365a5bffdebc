#include "coordinator/constraints/grammar_cache.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "coordinator/constraints/gbnf.h"
#include "coordinator/constraints/regex.h"
#include "coordinator/constraints/schema.h"

namespace spillway {
namespace {

constexpr std::size_t max_entries = 256;
constexpr Bytes max_capacity = 256 * mib;

std::string choice_gbnf(const Json& choices) {
  std::string alternatives;
  for (const Json& choice : choices) {
    if (!alternatives.empty()) alternatives += " | ";
    alternatives += gbnf_literal(choice.get_ref<const std::string&>());
  }
  return "root ::= " + alternatives;
}

std::string to_gbnf(const Constraint& constraint) {
  switch (constraint.kind) {
    case Constraint::Kind::choice:
      return choice_gbnf(parse_json(constraint.text, "the choices"));
    case Constraint::Kind::regex:
      return "root ::= " + regex_gbnf(constraint.text);
    case Constraint::Kind::json_schema:
      return schema_gbnf(parse_json(constraint.text, "the schema"));
    default:
      return constraint.text;
  }
}

}  // namespace

GrammarCache::GrammarCache(const Tokenizer* tokenizer, int vocabulary, Bytes capacity)
    : tokenizer_(tokenizer), vocabulary_(vocabulary), capacity_(std::min(capacity, max_capacity)) {}

GrammarCache::Found GrammarCache::find_or_compile(const Constraint& constraint) {
  if (!tokenizer_) refuse("a constraint needs a checkpoint with a tokenizer");
  const std::shared_ptr<Entry> entry = entry_for(constraint);
  std::call_once(entry->compiled, [&] {
    compile(*entry);
    admit(*entry);
  });
  if (!entry->grammar) throw Refusal(entry->refusal);
  return {entry->grammar, entry->bytes > 0 ? 0 : entry->grammar->bytes()};
}

bool GrammarCache::has(const Constraint& constraint) {
  const std::scoped_lock lock(mutex_);
  const auto found = find(constraint);
  return found != entries_.end() && (*found)->bytes > 0;
}

GrammarCache::Entries::iterator GrammarCache::find(const Constraint& constraint) {
  return std::ranges::find_if(entries_, [&](const auto& entry) {
    return entry->constraint.kind == constraint.kind && entry->constraint.text == constraint.text;
  });
}

std::shared_ptr<GrammarCache::Entry> GrammarCache::entry_for(const Constraint& constraint) {
  const std::scoped_lock lock(mutex_);
  const auto found = find(constraint);
  if (found != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, found);
  } else {
    entries_.emplace_front(std::make_shared<Entry>())->constraint = constraint;
  }
  return entries_.front();
}

void GrammarCache::compile(Entry& entry) {
  try {
    const std::string gbnf = to_gbnf(entry.constraint);
    check_gbnf(gbnf, /*from_user=*/entry.constraint.kind == Constraint::Kind::grammar);
    std::call_once(indexed_, [&] { tokens_ = index_tokens(*tokenizer_, vocabulary_); });
    auto grammar = std::make_shared<const Grammar>(gbnf, tokens_, capacity_);
    if (Matcher start(*grammar, false);
        !start.complete() && start.allowed() == grammar->uniform(false)) {
      refuse("the constraint cannot be met: none of the model's tokens can begin its text");
    }
    entry.grammar = std::move(grammar);
  } catch (const Refusal& refusal) {
    entry.refusal = refusal.what();
  }
}

// Evicts only what no request uses, since evicting anything else would free nothing.
void GrammarCache::admit(Entry& entry) {
  const Bytes bytes = std::min(capacity_, std::ssize(entry.constraint.text) + 1 +
                                              (entry.grammar ? entry.grammar->bytes() : 0));
  const std::scoped_lock lock(mutex_);
  const auto is_full = [&] { return used_ + bytes > capacity_ || entries_.size() > max_entries; };
  for (auto old = entries_.end(); old != entries_.begin() && is_full();) {
    --old;
    if (old->use_count() > 1 || (*old)->grammar.use_count() > 1) continue;
    used_ -= (*old)->bytes;
    old = entries_.erase(old);
  }
  if (is_full()) {
    entries_.remove_if([&](const auto& other) { return other.get() == &entry; });
    return;
  }
  entry.bytes = bytes;
  used_ += bytes;
}

}  // namespace spillway
