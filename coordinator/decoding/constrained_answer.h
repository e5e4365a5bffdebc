#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/constraints/grammar.h"
#include "coordinator/requests/prepared_request.h"

namespace spillway {

// How many of the last tokens of `answer` the request's grammar governs: those after a forced first
// token and any reasoning. Nothing while the model is still reasoning.
std::optional<std::size_t> constrained_tokens(const PreparedRequest& request,
                                              std::span<const Token> answer);

// Applies a request's grammar to one DecodeStrategy. Each call depends only on the `answer` so far,
// so beams, draft tokens and preemption need no state of their own.
class ConstrainedAnswer {
 public:
  // The request must outlive every call.
  ConstrainedAnswer(const PreparedRequest& request, bool drops_first_space);

  // End tokens are allowed exactly when the answer is complete.
  TokenMask allowed_after(std::span<const Token> answer);
  std::vector<Token> forced_after(std::span<const Token> answer);

  // Once set, the request must fail, and no token is allowed.
  const std::optional<std::string>& error() const { return error_; }

 private:
  bool follow(std::span<const Token> tokens);

  const PreparedRequest* request_;
  bool drops_first_space_;
  std::unique_ptr<Matcher> matcher_;  // made when first needed, so that waiting requests stay small
  std::optional<std::string> error_;
};

}  // namespace spillway
