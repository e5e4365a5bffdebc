#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <string>

#include "coordinator/constraints/grammar.h"
#include "coordinator/requests/request.h"

namespace spillway {

// Compiles each constraint once, and keeps the most recently used ones. Thread-safe: a call waits
// only for its own constraint.
class GrammarCache {
 public:
  struct Found {
    std::shared_ptr<const Grammar> grammar;
    Bytes unshared = 0;  // its size, if grammars in use fill the cache, so that the caller must pay
  };

  // The tokenizer, which may be null, must outlive this.
  GrammarCache(const Tokenizer* tokenizer, int vocabulary, Bytes capacity);

  // Refuses one that is invalid, unsupported, impossible or too large. Refusals are cached too.
  Found find_or_compile(const Constraint& constraint);
  // Whether that call would return at once.
  bool has(const Constraint& constraint);

 private:
  struct Entry {
    Constraint constraint;
    // A Refusal is kept as text, since threads cannot safely share an exception.
    std::shared_ptr<const Grammar> grammar;
    std::string refusal;
    std::once_flag compiled;
    Bytes bytes = 0;  // counted in `used_`; 0 while compiling, or if there was no room
  };

  using Entries = std::list<std::shared_ptr<Entry>>;

  Entries::iterator find(const Constraint& constraint);
  std::shared_ptr<Entry> entry_for(const Constraint& constraint);
  void compile(Entry& entry);
  void admit(Entry& entry);

  const Tokenizer* tokenizer_;
  int vocabulary_;
  Bytes capacity_;
  std::once_flag indexed_;
  std::shared_ptr<const TokenIndex> tokens_;

  std::mutex mutex_;  // guards what follows
  Entries entries_;   // most recently used first
  Bytes used_ = 0;
};

}  // namespace spillway
