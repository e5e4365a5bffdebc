#include "worker/kernels/cuda/aten_picker.h"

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

void force(Picks picks, const at::Tensor& tokens) {
  if (!any_of(picks, [](const Pick& pick) { return pick.forced >= 0; })) return;
  const at::Tensor forced =
      column_of(picks, tokens.device(), [](const Pick& pick) { return std::int64_t{pick.forced}; });
  tokens.copy_(forced.where(forced >= 0, tokens));
}

// What a beam's scores are counted from.
at::Tensor zeros_of(Picks picks, const at::Tensor& scores, const at::Tensor& log_totals) {
  const auto renormalizes = [](const Pick& pick) {
    return std::int32_t{pick.renormalize && pick.candidates > 0};
  };
  if (!any_of(picks, renormalizes)) return log_totals;
  // Where all is banned, the scores must stay minus infinity.
  return scores.logsumexp(1, /*keepdim=*/true)
      .clamp_min(std::numeric_limits<float>::lowest())
      .where(column_of(picks, scores.device(), renormalizes) != 0, log_totals);
}

}  // namespace

// Answers are left only by a failure. ATen records an event to free their pinned memory, which
// after a fault of the GPU throws in a destructor and would end the process before the fault is
// named.
AtenPicker::~AtenPicker() {
  if (queued_.empty()) return;
  std::ignore = std::make_unique<std::vector<Answers>>(std::move(queued_)).release();
}

void AtenPicker::pick(Picks picks, const Matrix& logits) {
  const at::Tensor all =
      view_on(device_, logits.data, at::kFloat, {logits.rows, logits.columns}, {logits.stride, 1});
  // Sampling's temporaries are many, and 64 bits wide.
  const std::int64_t most = divide_up(piece_ / (any_of(picks, samples) ? 4 : 1), logits.columns);
  for (std::int64_t first = 0; first < logits.rows; first += most) {
    const std::int64_t rows = std::min(most, logits.rows - first);
    queued_.push_back(answer(picks.subspan(first, rows), all.narrow(0, first, rows)));
  }
}

AtenPicker::Answers AtenPicker::answer(Picks picks, const at::Tensor& logits) const {
  const int alternatives = most_of(picks, [](const Pick& pick) { return pick.logprobs; });
  const int candidates = most_of(picks, [](const Pick& pick) { return pick.candidates; });
  const bool reports = alternatives >= 0 || candidates > 0;
  const at::Tensor highest = logits.amax(1, /*keepdim=*/true);
  const at::Tensor log_totals =
      reports ? logits.logsumexp(1, /*keepdim=*/true) : at::zeros_like(highest);
  const Ranking top = best_of(logits, std::max(alternatives, 0));

  const at::Tensor scores = reports ? logits.clone() : logits;
  penalize(picks, scores, log_totals);
  const Ranking best = best_of(scores, std::max(candidates, 1));
  draw(picks, scores, best.tokens.narrow(1, 0, 1));
  force(picks, best.tokens.narrow(1, 0, 1));
  return {picks,
          to_host(highest),
          {to_host(top.scores - log_totals), to_host(top.tokens)},
          {to_host(best.scores - zeros_of(picks, scores, log_totals)), to_host(best.tokens)},
          to_host(logits.gather(1, best.tokens) - log_totals)};
}

std::vector<Choice> AtenPicker::take_choices() {
  std::vector<Choice> choices;
  for (const Answers& answers : std::exchange(queued_, {})) {
    for (std::int64_t row = 0; row < std::ssize(answers.picks); ++row) {
      choices.push_back(answers.choice(row));
    }
  }
  return choices;
}

Choice AtenPicker::Answers::choice(std::int64_t row) const {
  const Pick& pick = *picks[row];
  if (!std::isfinite(row_of<float>(highest, row).front())) return {.finite = false};
  Choice choice{.token = pick.forced, .top = listed(top, row, pick.logprobs)};
  if (pick.candidates > 0) {
    choice.candidates = candidates(row);
    return choice;
  }
  for (const ScoredToken& first : listed(best, row, 1)) choice.token = first.token;
  if (choice.token >= 0 && pick.logprobs >= 0) choice.logprob = row_of<float>(logprobs, row)[0];
  return choice;
}

std::vector<Candidate> AtenPicker::Answers::candidates(std::int64_t row) const {
  const Pick& pick = *picks[row];
  const auto own_logprobs = row_of<float>(logprobs, row);
  if (pick.forced >= 0) return {{pick.forced, 0, own_logprobs.front()}};
  std::vector<Candidate> list;
  for (const auto& [token, score] : listed(best, row, pick.candidates)) {
    list.push_back({token, score, pick.logprobs >= 0 ? own_logprobs[list.size()] : 0});
  }
  return list;
}

}  // namespace spillway
