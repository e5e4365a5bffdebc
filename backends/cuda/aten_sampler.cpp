#include "backends/cuda/aten_sampler.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros_like.h>

#include <cmath>
#include <limits>
#include <memory>
#include <tuple>
#include <utility>

namespace spillway {
namespace {

template <typename Value>
std::span<const Value> row_of(const at::Tensor& table, std::int64_t row) {
  const auto columns = static_cast<std::size_t>(table.size(1));
  return {table.const_data_ptr<Value>() + row * columns, columns};
}

// The first `count` of a row on the host, without banned tokens.
std::vector<ScoredToken> listed(const Ranking& ranking, std::int64_t row, int count) {
  const auto scores = row_of<float>(ranking.scores, row);
  const auto tokens = row_of<std::int64_t>(ranking.tokens, row);
  std::vector<ScoredToken> list;
  for (int i = 0; i < count && i < std::ssize(scores); ++i) {
    if (scores[i] == -std::numeric_limits<float>::infinity()) break;
    list.push_back({static_cast<Token>(tokens[i]), scores[i]});
  }
  return list;
}

void force(SampleRequests samples, const at::Tensor& tokens) {
  if (!any_of(samples, [](const SampleRequest& sample) { return sample.forced >= 0; })) return;
  const at::Tensor forced = column_of(samples, tokens.device(), [](const SampleRequest& sample) {
    return std::int64_t{sample.forced};
  });
  tokens.copy_(forced.where(forced >= 0, tokens));
}

// The offset that is subtracted from a beam's scores.
at::Tensor zeros_of(SampleRequests samples, const at::Tensor& scores,
                    const at::Tensor& log_totals) {
  const auto renormalizes = [](const SampleRequest& sample) {
    return std::int32_t{sample.renormalize && sample.candidates > 0};
  };
  if (!any_of(samples, renormalizes)) return log_totals;
  // Where all is banned, the scores must stay minus infinity.
  return scores.logsumexp(1, /*keepdim=*/true)
      .clamp_min(std::numeric_limits<float>::lowest())
      .where(column_of(samples, scores.device(), renormalizes) != 0, log_totals);
}

}  // namespace

// Only a failure leaves answers behind. ATen records an event to free their pinned memory; after a
// GPU fault that throws in a destructor, and would end the process before the fault is reported.
AtenSampler::~AtenSampler() {
  if (queued_.empty()) return;
  std::ignore = std::make_unique<std::vector<Answers>>(std::move(queued_)).release();
}

void AtenSampler::sample(SampleRequests samples, const Matrix& logits) {
  const at::Tensor all =
      view_on(device_, logits.data, at::kFloat, {logits.rows, logits.columns}, {logits.stride, 1});
  // Sampling's temporaries are many, and 64 bits wide.
  const std::int64_t maximum =
      divide_up(chunk_ / (any_of(samples, is_random) ? 4 : 1), logits.columns);
  for (std::int64_t first = 0; first < logits.rows; first += maximum) {
    const std::int64_t rows = std::min(maximum, logits.rows - first);
    queued_.push_back(answer(samples.subspan(first, rows), all.narrow(0, first, rows)));
  }
}

AtenSampler::Answers AtenSampler::answer(SampleRequests samples, const at::Tensor& logits) const {
  const int alternatives =
      max_of(samples, [](const SampleRequest& sample) { return sample.logprobs; });
  const int candidates =
      max_of(samples, [](const SampleRequest& sample) { return sample.candidates; });
  const bool reports = alternatives >= 0 || candidates > 0;
  const at::Tensor highest = logits.amax(1, /*keepdim=*/true);
  const at::Tensor log_totals =
      reports ? logits.logsumexp(1, /*keepdim=*/true) : at::zeros_like(highest);
  const Ranking top = best_of(logits, std::max(alternatives, 0));

  const at::Tensor scores = reports ? logits.clone() : logits;
  penalize(samples, scores, log_totals);
  const Ranking best = best_of(scores, std::max(candidates, 1));
  draw(samples, scores, best.tokens.narrow(1, 0, 1));
  force(samples, best.tokens.narrow(1, 0, 1));
  return {samples,
          to_host(highest),
          {to_host(top.scores - log_totals), to_host(top.tokens)},
          {to_host(best.scores - zeros_of(samples, scores, log_totals)), to_host(best.tokens)},
          to_host(logits.gather(1, best.tokens) - log_totals)};
}

std::vector<SampleResult> AtenSampler::take_results() {
  std::vector<SampleResult> results;
  for (const Answers& answers : std::exchange(queued_, {})) {
    for (std::int64_t row = 0; row < std::ssize(answers.samples); ++row) {
      results.push_back(answers.sampled(row));
    }
  }
  return results;
}

SampleResult AtenSampler::Answers::sampled(std::int64_t row) const {
  const SampleRequest& sample = *samples[row];
  if (!std::isfinite(row_of<float>(highest, row).front())) return {.finite = false};
  SampleResult sampled{.token = sample.forced, .top = listed(top, row, sample.logprobs)};
  if (sample.candidates > 0) {
    sampled.candidates = candidates(row);
    return sampled;
  }
  for (const ScoredToken& first : listed(best, row, 1)) sampled.token = first.token;
  if (sampled.token >= 0 && sample.logprobs >= 0) sampled.logprob = row_of<float>(logprobs, row)[0];
  return sampled;
}

std::vector<Candidate> AtenSampler::Answers::candidates(std::int64_t row) const {
  const SampleRequest& sample = *samples[row];
  const auto own_logprobs = row_of<float>(logprobs, row);
  if (sample.forced >= 0) return {{sample.forced, 0, own_logprobs.front()}};
  std::vector<Candidate> list;
  for (const auto& [token, score] : listed(best, row, sample.candidates)) {
    list.push_back({token, score, sample.logprobs >= 0 ? own_logprobs[list.size()] : 0});
  }
  return list;
}

}  // namespace spillway
