#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "coordinator/decoding/constrained_answer.h"
#include "coordinator/decoding/reply.h"
#include "coordinator/requests/prepared_request.h"
#include "program/step.h"

namespace spillway {

// Decodes one part of a request, by sampling or beam search, and writes it to the reply. In each
// round, each of its sequences goes through the model and gets one SampleResult.
class DecodeStrategy {
 public:
  // The reply must outlive every call.
  DecodeStrategy(Reply& reply, AnswerPlace place);
  virtual ~DecodeStrategy() = default;

  const Settings& settings() const { return reply_->request().settings; }
  const PromptPart& part() const { return reply_->request().parts[place_.part]; }

  // All begin with the part's prefix and have the same length. Empty once decoding has ended.
  const std::vector<std::vector<Token>>& sequences() const { return sequences_; }
  int generated() const { return generated_; }

  // How to sample the token after `position`, from `first_sampled_position` to a sequence's last.
  int first_sampled_position() const;
  SampleRequest sample_request(int sequence, int position) const;
  // The same for any continuation of the prefix, such as a speculative one.
  SampleRequest sample_request_after(std::span<const Token> sequence) const;
  // Tokens that spell the text with which a constraint forces the first sequence to go on.
  std::vector<Token> forced_continuation() const;
  // Takes the result for a prompt position before the last. Results must come in order.
  void score_prompt(const SampleResult& sampled);

  // Ends a round. Returns, for each new sequence, the old one that it continues.
  std::vector<int> advance(std::span<SampleResult> results);

 protected:
  // Fills in how to choose the next token.
  virtual void complete(SampleRequest& sample, int generated) const = 0;
  virtual std::vector<int> extend(std::span<SampleResult> results) = 0;

  // The finish reason, if this token would end the answer.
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

  int generated_ = 0;                               // completed rounds
  std::unique_ptr<ConstrainedAnswer> constrained_;  // null without a constraint
};

// Every DecodeStrategy that a request needs, in the order of its parts.
std::vector<std::unique_ptr<DecodeStrategy>> start_strategies(Reply& reply);

}  // namespace spillway
