#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/decoding/reply.h"
#include "coordinator/requests/prepared_request.h"
#include "program/step.h"

namespace spillway {

// Finds the answer to one part of a request and writes it to the reply. It goes in rounds, in
// which each of its sequences is run through the model and gets one Choice.
class DecodeStrategy {
 public:
  // The reply must outlive every call.
  DecodeStrategy(Reply& reply, AnswerPlace place);
  virtual ~DecodeStrategy() = default;

  const Settings& settings() const { return reply_->request().settings; }
  const Part& part() const { return reply_->request().parts[place_.part]; }

  // Each begins with the part's prefix, and all are equally long. None are left at the end.
  const std::vector<std::vector<Token>>& sequences() const { return sequences_; }
  int generated() const { return generated_; }

  // What to ask about the token that follows `position`, from `first_asked` to a sequence's last.
  int first_asked() const;
  SampleRequest ask(int sequence, int position) const;
  // The same for the token after any continuation of the prefix.
  SampleRequest ask_after(std::span<const Token> sequence) const;
  // The answer about a position before the last, in order.
  void score_prompt(const SampleResult& sampled);

  // Ends a round. Returns, for each new sequence, the old one that it continues.
  std::vector<int> advance(std::span<SampleResult> results);

 protected:
  // Fills in how to choose the next token.
  virtual void complete(SampleRequest& sample, int generated) const = 0;
  virtual std::vector<int> extend(std::span<SampleResult> results) = 0;

  // Why an answer would end if this were its next token.
  std::optional<FinishReason> ending_with(Token token) const;
  std::vector<int> give_up(std::string reason);

  Reply* reply_;
  AnswerPlace place_;
  std::vector<std::vector<Token>> sequences_;

 private:
  friend std::vector<std::unique_ptr<DecodeStrategy>> start_strategies(Reply& reply);

  std::optional<Token> forced_token(int generated) const;
  Penalties penalties(std::span<const Token> sequence, int generated) const;
  void skip_forced_token();

  int generated_ = 0;  // rounds that have ended
};

// All the searches that a request needs, parts in order.
std::vector<std::unique_ptr<DecodeStrategy>> start_strategies(Reply& reply);

}  // namespace spillway
