#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/random.h"
#include "coordinator/requests/prepared_request.h"
#include "program/step.h"

namespace spillway {

// Stands in for the workers. Its choices hash all the slots that a row reads, so one wrong, stale
// or overwritten slot changes the answer.
class HashModel {
 public:
  static constexpr Token end_token = 0;
  static constexpr int vocabulary = 16;

  // A prompt with this token has no finite logits, nor has what shared a segment with it.
  static constexpr Token poison = 1000;

  explicit HashModel(int cache_slots) : cache_(cache_slots) {}

  int wrong_drafts_in_ten = 2;

  StepResult run(const Step& step) {
    for (const Source& source : step.sources) write(source.tokens, source.slots, false);
    for (const Segment& segment : step.segments) write(segment.tokens, segment.slots, step.draft);
    StepResult result{.step = step.id};
    for (const Segment& segment : step.segments) {
      std::uint64_t hash = 0;
      bool finite = true;
      const auto read = [&](Slot slot) {
        const Keys& keys = cache_.at(slot);
        hash = random_bits(hash, keys.hash + (keys.drafted && !step.draft ? 1 : 0));
        finite = finite && keys.finite;
      };
      if (segment.source >= 0) std::ranges::for_each(step.sources.at(segment.source).slots, read);
      std::size_t position = 0;
      for (const SampleRequest& sample : segment.samples) {
        const std::size_t end = segment.slots.size() - segment.tokens.size() + sample.row + 1;
        for (; position < end; ++position) read(segment.slots.at(position));
        const bool errs = step.draft && static_cast<int>(hash / 1000 % 10) < wrong_drafts_in_ten;
        result.results.push_back(finite ? choose(sample, errs ? ~hash : hash)
                                        : SampleResult{.finite = false});
      }
    }
    return result;
  }

 private:
  struct Keys {
    std::uint64_t hash = 0;
    bool drafted = false;
    bool finite = true;
  };

  void write(const std::vector<Token>& tokens, const std::vector<Slot>& slots, bool draft) {
    const bool finite = std::ranges::count(tokens, poison) == 0;
    std::size_t position = slots.size() - tokens.size();
    for (const Token token : tokens) {
      cache_.at(slots.at(position)) = {random_bits(position, token), draft, finite};
      ++position;
    }
  }

  static SampleResult choose(const SampleRequest& sample, std::uint64_t hash) {
    hash = random_bits(hash, sample.sampling.key);
    const auto token = [&](int rank) { return static_cast<Token>((hash + rank) % vocabulary); };
    const auto score = [&](int rank) {
      return -(rank == 0 ? 0 : 1 + 0.3F * rank) - (random_bits(hash, rank) % 1000) / 4000.F;
    };
    if (sample.forced >= 0) {
      return {.token = sample.forced,
              .logprob = score(0),
              .candidates = {{sample.forced, 0, score(0)}}};
    }
    SampleResult sampled{.token = token(0), .logprob = score(0)};
    for (int rank = 0; rank < sample.candidates; ++rank) {
      sampled.candidates.push_back({token(rank), score(rank), score(rank)});
    }
    return sampled;
  }

  std::vector<Keys> cache_;
};

// A request for exactly `answer_tokens`, unless it is changed.
inline PreparedRequest hash_request(std::vector<Token> prompt, int answer_tokens,
                                    bool has_encoder) {
  const CheckpointSettings checkpoint{.end_tokens = {HashModel::end_token}};
  Part part{.prefix = prompt, .max_tokens = answer_tokens};
  if (has_encoder) part.source = std::exchange(part.prefix, {2});
  return {.settings = {.checkpoint = std::make_shared<const CheckpointSettings>(checkpoint),
                       .ignore_eos = true},
          .parts = {std::move(part)},
          .prompt_tokens = std::move(prompt)};
}

}  // namespace spillway
