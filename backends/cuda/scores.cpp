#include "backends/cuda/scores.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>

#include <limits>

#include "backends/cpu/sampling.h"

namespace spillway {
namespace {

constexpr float infinity = std::numeric_limits<float>::infinity();

at::Tensor counting(std::int64_t count, const at::Tensor& beside) {
  return at::arange(count, beside.options().dtype(at::kLong));
}

// One kind of penalty, for all rows. A place may be listed many times.
class Edits {
 public:
  void add(std::int64_t place, float amount) {
    places_.push_back(place);
    amounts_.push_back(amount);
  }

  // Adds each amount to its place.
  void add_to(const at::Tensor& flat) const {
    if (places_.empty()) return;
    flat.index_add_(0, to_device(flat.device(), places_), to_device(flat.device(), amounts_));
  }

  // Reading all before writing any changes a place once, however often it is listed.
  void change_once(const at::Tensor& flat, const auto& changed) const {
    if (places_.empty()) return;
    const at::Tensor places = to_device(flat.device(), places_);
    const at::Tensor amounts = to_device(flat.device(), amounts_);
    flat.index_copy_(0, places, changed(flat.index_select(0, places), amounts, places));
  }

 private:
  std::vector<std::int64_t> places_;  // row · vocabulary + token
  std::vector<float> amounts_;
};

struct AllEdits {
  void add_row(const Penalties& penalties, std::int64_t start) {
    const std::span<const Token> history = penalties.history;
    for (const auto& [token, bias] : penalties.biases) biases.add(start + token, bias);
    for_each_ngram_ban(penalties, [&](Token token) { biases.add(start + token, -infinity); });
    for (int at = 0; at < std::ssize(history); ++at) {
      const std::int64_t place = start + history[at];
      if (penalties.repetition != 1) repetition.add(place, penalties.repetition);
      if (at < penalties.answer_start) continue;
      if (penalties.presence != 0) presence.add(place, penalties.presence);
      if (penalties.frequency != 0) frequency.add(place, -penalties.frequency);
    }
  }

  Edits biases;
  Edits repetition;
  Edits presence;
  Edits frequency;
};

void apply_masks(SampleRequests samples, const at::Tensor& scores) {
  const auto has_mask = [](const SampleRequest& sample) {
    return !sample.penalties.allowed.empty();
  };
  if (!any_of(samples, has_mask)) return;
  const std::int64_t words = divide_up(scores.size(1), 32);
  std::vector<std::int32_t> masks(samples.size() * words, -1);
  for (std::int64_t row = 0; row < std::ssize(samples); ++row) {
    std::ranges::copy(samples[row]->penalties.allowed, masks.begin() + row * words);
  }
  const at::Tensor bits = to_device(scores.device(), masks)
                              .view({scores.size(0), words, 1})
                              .bitwise_right_shift(counting(32, scores).to(at::kInt))
                              .bitwise_and_(1);
  scores.masked_fill_(bits.flatten(1).slice(1, 0, scores.size(1)) == 0, -infinity);
}

// random_bits(key, token) as a float64 in [0, 1). ATen's integers are signed, and wrap.
at::Tensor uniform_noise(const at::Tensor& keys, const at::Tensor& tokens) {
  const auto shifted = [](const at::Tensor& bits, int by) {
    return bits.bitwise_right_shift(by).bitwise_and_(static_cast<std::int64_t>(~0ULL >> by));
  };
  const at::Tensor bits = keys + (tokens + 1) * static_cast<std::int64_t>(0x9E3779B97F4A7C15);
  bits.bitwise_xor_(shifted(bits, 30)).mul_(static_cast<std::int64_t>(0xBF58476D1CE4E5B9));
  bits.bitwise_xor_(shifted(bits, 27)).mul_(static_cast<std::int64_t>(0x94D049BB133111EB));
  bits.bitwise_xor_(shifted(bits, 31));
  return shifted(bits, 11).to(at::kDouble).mul_(0x1p-53);
}

// The top-p cutoff of each row, as in cpu/sampling.cpp; 0 if every token is kept.
at::Tensor nucleus_edges(SampleRequests samples, const at::Tensor& weights) {
  const at::Tensor top_p = column_of(samples, weights.device(), [](const SampleRequest& sample) {
    return std::min(sample.sampling.top_p, 1.F);
  });
  const at::Tensor sorted = std::get<0>(weights.sort(1, /*descending=*/true));
  const at::Tensor masses = sorted.cumsum(1, at::kDouble);
  const at::Tensor short_of_it = masses < top_p * masses.slice(1, -1);
  return sorted.gather(1, short_of_it.sum(1, /*keepdim=*/true)).masked_fill_(top_p == 1, 0);
}

// As `race` in cpu/sampling.cpp. `field.tokens` may be one row for all. Returns [samples, 1].
at::Tensor race(SampleRequests samples, const Ranking& field) {
  const auto column = [&](const auto& value_of) {
    return column_of(samples, field.scores.device(),
                     [&](const SampleRequest& sample) { return value_of(sample.sampling); });
  };
  const at::Tensor weights =
      (field.scores - field.scores.amax(1, /*keepdim=*/true))
          .mul_(column([](const Sampling& it) { return 1 / std::max(it.temperature, coldest); }))
          .exp_();
  at::Tensor minimum = column([](const Sampling& it) { return std::max(it.min_p, min_weight); });
  if (any_of(samples, [](const SampleRequest& sample) { return sample.sampling.top_p < 1; })) {
    minimum = minimum.maximum(nucleus_edges(samples, weights));
  }
  const at::Tensor keys =
      column([](const Sampling& it) { return static_cast<std::int64_t>(it.key); });
  const at::Tensor times = uniform_noise(keys, field.tokens).neg_().log1p_().neg_().div_(weights);
  times.masked_fill_(weights < minimum, infinity);
  return field.tokens.expand_as(times).gather(1, times.argmin(1, /*keepdim=*/true));
}

Ranking top_k_of(SampleRequests samples, const at::Tensor& scores) {
  const auto top_k = [](const SampleRequest& sample) { return sample.sampling.top_k; };
  Ranking best = best_of(scores, max_of(samples, top_k));
  best.scores = best.scores.masked_fill(
      counting(best.scores.size(1), scores) >= column_of(samples, scores.device(), top_k),
      -infinity);
  return best;
}

}  // namespace

// ATen's topk leaves ties to chance. The best tokens lie in the runs with the best maxima, so one
// pass over the row leaves only a few runs to sort.
Ranking best_of(const at::Tensor& scores, std::int64_t count) {
  if (count == 0) return {scores.slice(1, 0, 0), scores.slice(1, 0, 0).to(at::kLong)};
  if (count == 1) return std::make_from_tuple<Ranking>(scores.max(1, /*keepdim=*/true));
  constexpr std::int64_t run = 64;
  const std::int64_t vocabulary = scores.size(1);
  const auto leaders = [&](const at::Tensor& values) {
    return values.argsort(/*stable=*/true, 1, /*descending=*/true)
        .slice(1, 0, std::min(count, vocabulary));
  };
  const at::Tensor padded =
      at::constant_pad_nd(scores, {0, round_up(vocabulary, run) - vocabulary}, -infinity);
  const at::Tensor runs = std::get<0>(leaders(padded.unflatten(1, {-1, run}).amax(2)).sort(1));
  const at::Tensor contenders = (runs.unsqueeze(2) * run + counting(run, scores)).flatten(1);
  const at::Tensor tokens = contenders.gather(1, leaders(padded.gather(1, contenders)));
  return {padded.gather(1, tokens), tokens};
}

void penalize(SampleRequests samples, const at::Tensor& scores, const at::Tensor& log_totals) {
  const std::int64_t vocabulary = scores.size(1);
  apply_masks(samples, scores);
  AllEdits edits;
  for (std::int64_t row = 0; row < std::ssize(samples); ++row) {
    edits.add_row(samples[row]->penalties, row * vocabulary);
  }
  const at::Tensor flat = scores.view(-1);
  edits.biases.add_to(flat);
  edits.repetition.change_once(
      flat, [&](const at::Tensor& logits, const at::Tensor& penalty, const at::Tensor& places) {
        const auto is_beam = [](const SampleRequest& sample) {
          return sample.candidates > 0 ? 1.F : 0.F;
        };
        const at::Tensor zeros = log_totals * column_of(samples, scores.device(), is_beam);
        const at::Tensor zero = zeros.view(-1).index_select(0, places.floor_divide(vocabulary));
        const at::Tensor score = logits - zero;
        const at::Tensor changed = (score * penalty).where(score < 0, score / penalty);
        return (changed + zero).clamp_max(std::numeric_limits<float>::max());
      });
  edits.presence.change_once(flat, [](const at::Tensor& score, const at::Tensor& penalty,
                                      const at::Tensor& /*places*/) { return score - penalty; });
  edits.frequency.add_to(flat);
}

void draw(SampleRequests samples, const at::Tensor& scores, const at::Tensor& tokens) {
  const std::int64_t vocabulary = scores.size(1);
  for (const bool shortlisted : {false, true}) {
    std::vector<const SampleRequest*> some;
    std::vector<std::int64_t> their_rows;
    for (std::int64_t row = 0; row < std::ssize(samples); ++row) {
      const int top_k = samples[row]->sampling.top_k;
      if (!is_random(*samples[row]) || shortlisted != (top_k > 0 && top_k < vocabulary)) continue;
      some.push_back(samples[row]);
      their_rows.push_back(row);
    }
    if (some.empty()) continue;
    const at::Tensor rows = to_device(scores.device(), their_rows);
    const at::Tensor own = scores.index_select(0, rows);
    const Ranking field =
        shortlisted ? top_k_of(some, own) : Ranking{own, counting(vocabulary, own).unsqueeze(0)};
    tokens.index_copy_(0, rows, race(some, field));
  }
}

}  // namespace spillway
