#pragma once

#include <algorithm>
#include <span>

#include "program/step.h"

namespace spillway {

constexpr float coldest = 1e-6F;  // the lowest temperature that samples
// A vectorised exponential may give a banned token some weight, but less than this.
constexpr float min_weight = 1e-30F;

// Calls `ban(token)` for each token that would repeat an n-gram.
void for_each_ngram_ban(const Penalties& penalties, const auto& ban) {
  const std::span<const Token> history = penalties.history;
  const std::size_t size = penalties.no_repeat_ngram_size;
  if (size == 0 || history.size() < size) return;
  const auto opening = history.last(size - 1);
  for (std::size_t start = 0; start + size <= history.size(); ++start) {
    if (std::ranges::equal(opening, history.subspan(start, size - 1))) {
      ban(history[start + size - 1]);
    }
  }
}

// The CPU sampler: applies penalties, temperature, top-k, top-p and min-p to one row of logits,
// which it may overwrite. Several threads may call it at once.
SampleResult sample_row(const SampleRequest& sample, std::span<float> logits);

}  // namespace spillway
