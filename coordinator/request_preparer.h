#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "coordinator/generation/room.h"
#include "coordinator/request.h"
#include "model/model.h"
#include "tokenizer/tokenizer.h"

namespace spillway {

class Interpreter;

// A request that has been checked, completed from the checkpoint's settings and tokenized.
using Prepared = std::shared_ptr<const PreparedRequest>;

// Turns requests into work for the engine. Needs no workers. Thread-safe.
class RequestPreparer {
 public:
  // `tokenizer` may be null; then only token ids are accepted.
  RequestPreparer(const Model& model, const Tokenizer* tokenizer, Room room);
  ~RequestPreparer();

  // Refuses what can never run, with the reason.
  Prepared prepare(const Request& request) const;

  // The `n` in force.
  int answers_to(const Request& request) const;

  // Each `source_lang` that the model takes, with the `target_lang`s that go with it.
  std::map<std::string, std::vector<std::string>> language_pairs() const;

 private:
  std::unique_ptr<const Interpreter> interpreter_;
};

const std::vector<Token>& prompt_tokens(const PreparedRequest& request);

// A reply is held whole, and a few small fields multiply into its size. The open calls of a server
// share this many log-probabilities, and so do the open rows of a job; the others wait.
constexpr std::int64_t max_open_logprobs = 2'000'000;

// Those of its reply, if every answer runs to its length limit.
std::int64_t most_logprobs(const PreparedRequest& request);

// Refuses a reply that would wait for ever.
void check_reply_size(std::int64_t logprobs);

}  // namespace spillway
