#include "coordinator/decoding/constrained_answer.h"

#include <algorithm>

#include "coordinator/constraints/cpu_time.h"

namespace spillway {
namespace {

// An ambiguous grammar gets slower with every token, on the thread that all requests share.
constexpr double max_seconds_per_token = 1;

enum class Reasoning { none, possible, open };

Reasoning reasoning_after_prompt(const PreparedRequest& request) {
  const ReasoningMarks& marks = request.grammar->reasoning();
  const PromptPart& part = request.parts.front();
  if (marks.open < 0 || !part.source.empty()) return Reasoning::none;
  const auto last = std::find_if_not(part.prefix.rbegin(), part.prefix.rend(),
                                     [&](Token token) { return marks.is_line_break(token); });
  if (last == part.prefix.rend() || *last == marks.close) return Reasoning::none;
  if (*last == marks.open) return Reasoning::open;
  return request.is_chat && !request.continues_prompt ? Reasoning::possible : Reasoning::none;
}

void set_bit(TokenMask& mask, Token token, bool allowed) {
  const auto word = static_cast<std::size_t>(token) / 32;
  if (word >= mask.size()) return;
  const std::uint32_t bit = 1U << (token % 32);
  mask[word] = allowed ? mask[word] | bit : mask[word] & ~bit;
}

}  // namespace

std::optional<std::size_t> constrained_tokens(const PreparedRequest& request,
                                              std::span<const Token> answer) {
  if (!answer.empty() && request.parts.front().forced_first) return answer.size() - 1;
  const ReasoningMarks& marks = request.grammar->reasoning();
  const Reasoning reasoning = reasoning_after_prompt(request);
  const bool has_begun =
      reasoning == Reasoning::possible && !answer.empty() && answer.front() == marks.open;
  if (reasoning != Reasoning::open && !has_begun) return answer.size();
  auto start = std::ranges::find(answer, marks.close);
  if (start == answer.end()) return std::nullopt;
  ++start;
  if (start != answer.end() && marks.is_line_break(*start)) ++start;
  return answer.end() - start;
}

ConstrainedAnswer::ConstrainedAnswer(const PreparedRequest& request, bool drops_first_space)
    : request_(&request), drops_first_space_(drops_first_space) {}

bool ConstrainedAnswer::follow(std::span<const Token> tokens) {
  if (!matcher_) matcher_ = std::make_unique<Matcher>(*request_->grammar, drops_first_space_);
  return matcher_->follow(tokens);
}

TokenMask ConstrainedAnswer::allowed_after(std::span<const Token> answer) {
  const Grammar& grammar = *request_->grammar;
  const ReasoningMarks& marks = grammar.reasoning();
  const auto constrained = constrained_tokens(*request_, answer);
  const CpuTimer timer;
  // Only a draft can break the grammar, and what follows it is never used.
  if (error_ || (constrained && !follow(answer.last(*constrained)))) return grammar.uniform(false);
  TokenMask mask = constrained ? matcher_->allowed() : grammar.uniform(true);
  if (timer.seconds() > max_seconds_per_token) {
    error_ = "the constraint is too ambiguous to follow: write it so that a text fits in one way";
    return grammar.uniform(false);
  }

  const bool may_end = constrained && matcher_->complete();
  for (const Token end : request_->settings.checkpoint->end_tokens) set_bit(mask, end, may_end);
  for (const Token end : request_->settings.stop_tokens) set_bit(mask, end, may_end);
  if (answer.empty() && reasoning_after_prompt(*request_) == Reasoning::possible) {
    set_bit(mask, marks.open, true);
  } else if (constrained == 0 && !answer.empty() && answer.back() == marks.close) {
    for (const Token token : marks.line_breaks) set_bit(mask, token, true);
  }
  return mask;
}

std::vector<Token> ConstrainedAnswer::forced_after(std::span<const Token> answer) {
  const std::size_t constrained = constrained_tokens(*request_, answer).value_or(0);
  if (error_ || constrained == 0 || !follow(answer.last(constrained))) return {};
  return matcher_->forced_tokens();
}

}  // namespace spillway
