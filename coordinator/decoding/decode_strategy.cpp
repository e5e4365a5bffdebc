#include "coordinator/decoding/decode_strategy.h"

#include <algorithm>
#include <limits>

#include "coordinator/decoding/beam_search.h"
#include "coordinator/decoding/sampling_strategy.h"

namespace spillway {
namespace {

constexpr float banned = -std::numeric_limits<float>::infinity();

constexpr const char* not_finite =
    "the model's logits are not finite: a weight is NaN or infinite, or the numbers overflow this "
    "--dtype";

bool applies(const PhraseBias& bias, std::span<const Token> sequence) {
  if (bias.tokens.size() > sequence.size()) return false;
  const auto opening = std::span(bias.tokens).first(bias.tokens.size() - 1);
  return std::ranges::equal(opening, sequence.last(opening.size()));
}

}  // namespace

DecodeStrategy::DecodeStrategy(Reply& reply, AnswerPlace place)
    : reply_(&reply), place_(place), sequences_{part().prefix} {
  if (!reply.request().grammar) return;
  constrained_ = std::make_unique<ConstrainedAnswer>(
      reply.request(), reply.open_text(place.part).value().drops_first_space());
}

int DecodeStrategy::first_sampled_position() const {
  const bool scores = settings().scores_prompt && place_.index == 0 && generated() == 0;
  return scores ? 0 : static_cast<int>(sequences_.front().size()) - 1;
}

SampleRequest DecodeStrategy::sample_request(int sequence, int position) const {
  const std::vector<Token>& tokens = sequences_[sequence];
  if (position + 1 == std::ssize(tokens)) return sample_request_after(tokens);
  return {.forced = tokens[position + 1], .logprobs = settings().logprobs};
}

SampleRequest DecodeStrategy::sample_request_after(std::span<const Token> sequence) const {
  const int generated = static_cast<int>(sequence.size() - part().prefix.size());
  SampleRequest sample{.forced = forced_token(generated).value_or(-1),
                       .penalties = penalties(sequence, generated),
                       .logprobs = settings().logprobs};
  if (constrained_ && sample.forced < 0) {
    sample.penalties.allowed = constrained_->allowed_after(sequence.last(generated));
    if (const auto& error = constrained_->error()) reply_->fail(*error);
  }
  complete(sample, generated);
  return sample;
}

std::vector<Token> DecodeStrategy::forced_continuation() const {
  if (!constrained_) return {};
  return constrained_->forced_after(std::span(sequences_.front()).last(generated()));
}

void DecodeStrategy::score_prompt(const SampleResult& sampled) {
  if (sampled.finite) {
    reply_->add_prompt_score(sampled);
  } else {
    reply_->fail(not_finite);
  }
}

std::vector<int> DecodeStrategy::advance(std::span<SampleResult> results) {
  if (!std::ranges::all_of(results, &SampleResult::finite)) return give_up(not_finite);
  const auto stuck = [](const SampleResult& sampled) {
    return sampled.token < 0 && sampled.candidates.empty();
  };
  if (std::ranges::all_of(results, stuck)) {
    return give_up(constrained_ ? "the constraint cannot be met: the model has no token for the "
                                  "text that must come next, or the request's settings ban it"
                                : "the request's and the checkpoint's settings ban every token");
  }
  std::vector<int> parents = extend(results);
  ++generated_;
  return parents;
}

std::optional<FinishReason> DecodeStrategy::ending_with(Token token) const {
  const bool at_limit = generated() + 1 >= part().max_tokens;
  // An end token forced by the length limit still finishes with `length`.
  const bool is_free = part().max_tokens > 0 && !(at_limit && forced_token(generated()));
  if (is_free && settings().is_end(token)) return FinishReason::stop;
  return at_limit ? std::optional(FinishReason::length) : std::nullopt;
}

std::vector<int> DecodeStrategy::give_up(std::string reason) {
  reply_->fail(std::move(reason));
  sequences_.clear();
  return {};
}

std::optional<Token> DecodeStrategy::forced_token(int generated) const {
  const auto& last = settings().checkpoint->forced_last;
  if (last && !settings().ignore_eos && generated + 1 == part().max_tokens) return last;
  return generated == 0 ? part().forced_first : std::nullopt;
}

Penalties DecodeStrategy::penalties(std::span<const Token> sequence, int generated) const {
  const CheckpointSettings& checkpoint = *settings().checkpoint;
  Penalties penalties = settings().penalties;
  const auto ban = [&](const std::vector<Token>& tokens) {
    for (const Token token : tokens) penalties.biases.push_back({token, banned});
  };
  for (const PhraseBias& bias : checkpoint.biases) {
    if (applies(bias, sequence)) penalties.biases.push_back({bias.tokens.back(), bias.bias});
  }
  if (generated < part().min_tokens) {
    ban(checkpoint.end_tokens);
    ban(settings().stop_tokens);
  }
  if (generated == (part().forced_first ? 1 : 0)) ban(checkpoint.banned_first);

  penalties.answer_start = static_cast<int>(part().prefix.size());
  return penalties;
}

// A forced first token needs no logits, so it can go through the model along with the prefix.
void DecodeStrategy::skip_forced_token() {
  const auto token = forced_token(generated());
  if (!token || ending_with(*token) || settings().logprobs >= 0) return;
  SampleResult sampled{.token = *token, .candidates = {{.token = *token}}};
  advance({&sampled, 1});
}

std::vector<std::unique_ptr<DecodeStrategy>> start_strategies(Reply& reply) {
  const PreparedRequest& request = reply.request();
  std::vector<std::unique_ptr<DecodeStrategy>> strategies;
  for (int part = 0; part < std::ssize(request.parts); ++part) {
    if (request.settings.beams > 1) {
      strategies.push_back(std::make_unique<BeamSearch>(reply, part));
      continue;
    }
    for (int index = 0; index < request.settings.answers; ++index) {
      strategies.push_back(std::make_unique<SamplingStrategy>(reply, AnswerPlace{index, part}));
    }
  }
  for (const auto& strategy : strategies) strategy->skip_forced_token();
  std::erase_if(strategies, [](const auto& strategy) { return strategy->sequences().empty(); });
  return strategies;
}

}  // namespace spillway
