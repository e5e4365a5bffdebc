#include "backends/cpu/sampling.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "backends/cpu/row_math.h"
#include "base/random.h"

namespace spillway {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

// Skips runs of small values a vector at a time. `visit` may raise `threshold`.
void for_each_at_least(std::span<const float> values, const float& threshold, auto visit) {
  constexpr std::size_t run = 32;
  for (std::size_t at = find_at_least(values, 0, threshold); at < values.size();) {
    for (const std::size_t end = std::min(at + run, values.size()); at < end; ++at) {
      if (values[at] >= threshold) visit(static_cast<Token>(at), values[at]);
    }
    if (at < values.size()) at = find_at_least(values, at, threshold);
  }
}

// The `count` highest finite scores, best first; the lower token wins a tie.
std::vector<ScoredToken> best_of(std::span<const float> scores, std::size_t count) {
  std::vector<ScoredToken> best;
  if (count == 0) return best;
  const auto better = [](const ScoredToken& a, const ScoredToken& b) {
    return a.score != b.score ? a.score > b.score : a.token < b.token;
  };
  float threshold = std::numeric_limits<float>::lowest();
  const auto trim = [&] {
    std::nth_element(best.begin(), best.begin() + (count - 1), best.end(), better);
    best.resize(count);
    threshold = std::nextafter(best.back().score, infinity);
  };
  best.reserve(std::min(2 * count, scores.size()));
  for_each_at_least(scores, threshold, [&](Token token, float score) {
    best.push_back({token, score});
    if (best.size() == 2 * count) trim();
  });
  if (best.size() > count) trim();
  std::sort(best.begin(), best.end(), better);
  return best;
}

float log_sum_exp(std::span<const float> scores, float highest) {
  return highest + std::log(sum_exp(scores, highest, 1));
}

// A row of logits with penalties applied, which remembers the original values.
class Row {
 public:
  explicit Row(std::span<float> logits) : scores_(logits) {}

  // `zero` is the logit whose score counts as 0, which decides the repetition penalty's direction.
  void penalize(const Penalties& penalties, float zero) {
    if (!penalties.allowed.empty()) keep_only(penalties.allowed);
    for (const auto& [token, bias] : penalties.biases) edit(token) += bias;
    const std::span<const Token> history = penalties.history;
    if (penalties.repetition != 1) penalize_repeats(history, penalties.repetition, zero);
    if (penalties.presence != 0 || penalties.frequency != 0) {
      const auto answer = history.subspan(penalties.answer_start);
      edit_once(answer, [&](float score) { return score - penalties.presence; });
      for (const Token token : answer) scores_[token] -= penalties.frequency;
    }
    for_each_ngram_ban(penalties, [&](Token token) { edit(token) = -infinity; });
  }

  bool changed() const { return masked_ || !originals_.empty(); }

  float original(Token token) const {
    const auto found = std::ranges::find(originals_, token, &ScoredToken::token);
    return found == originals_.end() ? scores_[token] : found->score;
  }

 private:
  // A banned token is never reported, so its logit need not be remembered.
  void keep_only(const TokenMask& allowed) {
    masked_ = true;
    for (std::size_t first = 0; first < scores_.size(); first += 32) {
      const auto run = scores_.subspan(first, std::min<std::size_t>(32, scores_.size() - first));
      const std::uint32_t word = allowed[first / 32];
      if (word == 0) {
        std::ranges::fill(run, -infinity);
        continue;
      }
      for (std::uint32_t bans = ~word; bans != 0; bans &= bans - 1) {
        const auto at = static_cast<std::size_t>(std::countr_zero(bans));
        if (at < run.size()) run[at] = -infinity;
      }
    }
  }

  float& edit(Token token) {
    originals_.push_back({token, scores_[token]});
    return scores_[token];
  }

  // Reading all before writing any changes a token once, however often it is listed.
  void edit_once(std::span<const Token> tokens, auto change) {
    const std::size_t first = originals_.size();
    for (const Token token : tokens) edit(token);
    for (const auto& [token, score] : std::span(originals_).subspan(first)) {
      scores_[token] = change(score);
    }
  }

  void penalize_repeats(std::span<const Token> history, float penalty, float zero) {
    edit_once(history, [&](float logit) {
      const float score = logit - zero;
      const float changed = score < 0 ? score * penalty : score / penalty;
      return std::min(changed + zero, std::numeric_limits<float>::max());
    });
  }

  std::span<float> scores_;
  std::vector<ScoredToken> originals_;  // the first entry of a token is its logit
  bool masked_ = false;
};

// The top-p cutoff: the smallest of the largest weights that together reach `top_p` of `total`.
// Weights are at most 1 and order as their bits do, so a histogram leaves only one bucket to sort.
float nucleus_edge(std::span<const float> weights, float total, float top_p) {
  constexpr int dropped_bits = 18;
  constexpr auto bucket_of = [](float weight) {
    return std::bit_cast<std::uint32_t>(weight) >> dropped_bits;
  };
  // All the weights below this cannot together fill the share that is left out.
  const float negligible = (1 - top_p) * total / static_cast<float>(weights.size());
  std::array<double, bucket_of(1) + 1> masses{};
  for_each_at_least(weights, negligible,
                    [&](Token, float weight) { masses[bucket_of(weight)] += weight; });

  double missing = double{top_p} * total;
  std::uint32_t bucket = bucket_of(1);
  for (; bucket > 0 && masses[bucket] < missing; --bucket) missing -= masses[bucket];

  std::vector<float> edge;
  for_each_at_least(weights, std::bit_cast<float>(bucket << dropped_bits),
                    [&](Token, float weight) {
                      if (bucket_of(weight) == bucket) edge.push_back(weight);
                    });
  std::ranges::sort(edge, std::greater{});
  for (const float weight : edge) {
    missing -= weight;
    if (missing <= 0) return weight;
  }
  return negligible;
}

// An exponential race (Gumbel-max): the token with the least noise over weight wins. The noise is
// per token, so a draft's slightly different scores usually draw the same one.
Token race(const Sampling& sampling, std::span<const float> scores, float highest, auto token_of) {
  thread_local std::vector<float> weights;
  weights.resize(scores.size());
  const float total =
      sum_exp(scores, highest, 1 / std::max(sampling.temperature, coldest), weights.data());
  float threshold = std::max(sampling.min_p, min_weight);
  if (sampling.top_p < 1)
    threshold = std::max(threshold, nucleus_edge(weights, total, sampling.top_p));

  Token first = -1;
  double earliest = infinity;
  for_each_at_least(weights, threshold, [&](Token index, float weight) {
    const Token token = token_of(index);
    const double uniform =
        static_cast<std::int64_t>(random_bits(sampling.key, token) >> 11) * 0x1p-53;
    if (uniform >= earliest * weight) return;  // the logarithm is larger still
    const double time = -std::log1p(-uniform) / weight;
    if (time < earliest) {
      earliest = time;
      first = token;
    }
  });
  return first;
}

Token draw_token(const Sampling& sampling, std::span<const float> scores, float highest) {
  if (sampling.temperature == 0) return static_cast<Token>(find_at_least(scores, 0, highest));
  if (sampling.top_k == 0 || std::cmp_greater_equal(sampling.top_k, scores.size())) {
    return race(sampling, scores, highest, std::identity{});
  }
  const auto best = best_of(scores, sampling.top_k);
  std::vector<float> best_scores(best.size());
  std::ranges::transform(best, best_scores.begin(), &ScoredToken::score);
  return race(sampling, best_scores, highest, [&](Token index) { return best[index].token; });
}

std::vector<Candidate> list_candidates(const SampleRequest& sample, std::span<float> logits,
                                       float log_total) {
  if (sample.forced >= 0) return {{sample.forced, 0, logits[sample.forced] - log_total}};
  Row row(logits);
  row.penalize(sample.penalties, log_total);
  const auto best = best_of(logits, sample.candidates);
  const bool renormalize = sample.renormalize && row.changed() && !best.empty();
  const float zero = renormalize ? log_sum_exp(logits, best.front().score) : log_total;
  std::vector<Candidate> candidates;
  candidates.reserve(best.size());
  for (const auto& [token, score] : best) {
    const float logprob = sample.logprobs >= 0 ? row.original(token) - log_total : 0;
    candidates.push_back({token, score - zero, logprob});
  }
  return candidates;
}

}  // namespace

SampleResult sample_row(const SampleRequest& sample, std::span<float> logits) {
  float highest = largest(logits);
  if (!std::isfinite(highest)) return {.finite = false};
  const bool reports = sample.logprobs >= 0;
  const float log_total = reports || sample.candidates > 0 ? log_sum_exp(logits, highest) : 0;

  SampleResult sampled{.token = sample.forced};
  if (reports) sampled.top = best_of(logits, sample.logprobs);
  for (ScoredToken& alternative : sampled.top) alternative.score -= log_total;
  if (sample.candidates > 0) {
    sampled.candidates = list_candidates(sample, logits, log_total);
    return sampled;
  }

  Row row(logits);
  if (sample.forced < 0) {
    row.penalize(sample.penalties, 0);
    if (row.changed()) highest = largest(logits);
    if (highest == -infinity) return sampled;
    sampled.token = draw_token(sample.sampling, logits, highest);
  }
  if (reports) sampled.logprob = row.original(sampled.token) - log_total;
  return sampled;
}

}  // namespace spillway
