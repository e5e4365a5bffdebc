#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/random.h"
#include "coordinator/requests/prepared_request.h"
#include "program/plan.h"
#include "program/sequence_table.h"

namespace spillway {

// Stands in for the workers. Its samples hash all the slots that a row reads, so one wrong, stale
// or overwritten slot changes the answer.
class HashModel {
 public:
  static constexpr Token end_token = 0;
  static constexpr int vocabulary = 16;

  // A prompt with this token has no finite logits, nor has what shared a segment with it.
  static constexpr Token poison = 1000;

  // With a `window`, each row also reads that many tokens from a windowed layer.
  HashModel(const Pipeline& pipeline, int window)
      : window_(window),
        sequences_(pipeline.cache_slots),
        full_(pipeline.cache_slots),
        windowed_(pipeline.window_slots()) {}

  int wrong_drafts_in_ten = 2;

  StepResult run(const Step& step) {
    sequences_.record(step);
    for (const Source& source : step.sources) write(source.tokens, source.slots, false);
    for (const Segment& segment : step.segments) write(segment.tokens, segment.slots, step.draft);
    StepResult result{.step = step.id};
    for (const Segment& segment : step.segments) {
      for (const SampleRequest& sample : segment.samples) {
        std::uint64_t hash = 0;
        bool finite = true;
        const auto read = [&](const Keys& keys) {
          hash = random_bits(hash, keys.hash + (keys.drafted && !step.draft ? 1 : 0));
          finite = finite && keys.finite;
        };
        if (segment.source >= 0) {
          for (const Slot slot : slots_of(step.sources.at(segment.source).sequence))
            read(full_.at(slot));
        }
        const Slot sequence = segment.slots.at(sample.row);
        for (const Slot slot : slots_of(sequence)) read(full_.at(slot));
        for (const Slot slot : window_of(sequence, window_)) read(windowed_.at(slot));
        const bool errs = step.draft && static_cast<int>(hash / 1000 % 10) < wrong_drafts_in_ten;
        result.samples.push_back(finite ? choose(sample, errs ? ~hash : hash)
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

  std::vector<Slot> slots_of(Slot sequence) const {
    std::vector<Slot> slots(sequences_.length(sequence));
    sequences_.slots(sequence, slots);
    return slots;
  }

  std::vector<Slot> window_of(Slot sequence, int window) const {
    std::vector<Slot> slots(std::min(window, sequences_.length(sequence)));
    sequences_.window_slots(sequence, slots);
    return slots;
  }

  void write(const std::vector<Token>& tokens, const std::vector<Slot>& slots, bool draft) {
    const bool finite = std::ranges::count(tokens, poison) == 0;
    for (std::size_t at = 0; at < tokens.size(); ++at) {
      const Keys keys{random_bits(sequences_.length(slots.at(at)) - 1, tokens[at]), draft, finite};
      // A windowed layer's input depends on its window, so one stale key spoils all later ones.
      if (window_ > 0) {
        std::vector<Slot> window = window_of(slots[at], window_);
        Keys& own = windowed_.at(window.back()) = keys;
        window.pop_back();
        for (const Slot slot : window) own.hash = random_bits(own.hash, windowed_.at(slot).hash);
      }
      full_.at(slots[at]) = keys;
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

  int window_;
  SequenceTable sequences_;
  std::vector<Keys> full_;
  std::vector<Keys> windowed_;
};

// A request for exactly `answer_tokens`, unless it is changed.
inline PreparedRequest hash_request(std::vector<Token> prompt, int answer_tokens,
                                    bool has_encoder) {
  const CheckpointSettings checkpoint{.end_tokens = {HashModel::end_token}};
  PromptPart part{.prefix = prompt, .max_tokens = answer_tokens};
  if (has_encoder) part.source = std::exchange(part.prefix, {2});
  return {.settings = {.checkpoint = std::make_shared<const CheckpointSettings>(checkpoint),
                       .ignore_eos = true},
          .parts = {std::move(part)},
          .prompt_tokens = std::move(prompt)};
}

}  // namespace spillway
