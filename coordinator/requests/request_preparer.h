#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "coordinator/requests/memory_need.h"
#include "coordinator/requests/request.h"
#include "coordinator/requests/request_limits.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

namespace spillway {

class GrammarCache;
class RequestProcessor;

// A request that has been checked, completed from the checkpoint's settings and tokenized.
using Prepared = std::shared_ptr<const PreparedRequest>;

// Turns requests into work for the engine. Needs no workers. Thread-safe.
class RequestPreparer {
 public:
  // `tokenizer` may be null; then only token ids are accepted.
  RequestPreparer(const Model& model, const Tokenizer* tokenizer, RequestLimits limits);
  ~RequestPreparer();

  // Refuses what can never run, with the reason.
  Prepared prepare(const Request& request) const;

  // Whether `prepare` would first have to compile a constraint, which can take seconds.
  bool must_compile(const Request& request) const;
  // The memory of a request that waits for that. Refuses what is wrong apart from the constraint.
  Bytes waiting_bytes(const Request& request) const;

  const RequestLimits& limits() const { return limits_; }

  // The request's `n`, with defaults applied.
  int answers_to(const Request& request) const;

  // Each `source_lang` that the model takes, with the `target_lang`s that go with it.
  std::map<std::string, std::vector<std::string>> language_pairs() const;

 private:
  std::unique_ptr<const RequestProcessor> processor_;
  std::unique_ptr<GrammarCache> grammars_;
  RequestLimits limits_;
};

const std::vector<Token>& prompt_tokens(const PreparedRequest& request);

const MemoryNeed& memory_need(const PreparedRequest& request);

// Splits a shared claim: each request gets its fixed need and an equal part of the rest.
std::vector<Bytes> share_claim(Bytes claim, std::span<const Prepared> requests);

}  // namespace spillway
