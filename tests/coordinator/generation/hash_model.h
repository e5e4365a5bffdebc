#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "coordinator/generation/prepared_request.h"
#include "transport/step.h"

namespace spillway {

// Stands in for the workers. Its choices hash all the slots that a row reads, so one wrong, stale
// or overwritten slot changes the answer.
class HashModel {
 public:
  static constexpr Token end_token = 0;
  static constexpr int vocabulary = 16;

  explicit HashModel(int cache_slots) : cache_(cache_slots) {}

  StepResult run(const Step& step) {
    for (const Source& source : step.sources) write(source.tokens, source.slots);
    for (const Segment& segment : step.segments) write(segment.tokens, segment.slots);
    StepResult result{.step = step.id};
    for (const Segment& segment : step.segments) {
      std::uint64_t hash = 0;
      if (segment.source >= 0) {
        for (const Slot slot : step.sources.at(segment.source).slots)
          hash = mix(hash, cache_.at(slot));
      }
      std::size_t read = 0;
      for (const Pick& pick : segment.picks) {
        const std::size_t end = segment.slots.size() - segment.tokens.size() + pick.row + 1;
        for (; read < end; ++read) hash = mix(hash, cache_.at(segment.slots.at(read)));
        result.choices.push_back(choose(pick, hash));
      }
    }
    return result;
  }

 private:
  static std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
    hash = (hash + value + 1) * 0x9E3779B97F4A7C15;
    return hash ^ (hash >> 29);
  }

  void write(const std::vector<Token>& tokens, const std::vector<Slot>& slots) {
    std::size_t position = slots.size() - tokens.size();
    for (const Token token : tokens) {
      cache_.at(slots.at(position)) = mix(position << 32, token);
      ++position;
    }
  }

  static Choice choose(const Pick& pick, std::uint64_t hash) {
    hash = mix(hash, static_cast<std::uint64_t>(pick.sampling.draw * 1e9));
    const auto token = [&](int rank) { return static_cast<Token>((hash + rank) % vocabulary); };
    const auto score = [&](int rank) { return -0.3F * rank - (mix(hash, rank) % 1000) / 4000.F; };
    if (pick.forced >= 0) {
      return {
          .token = pick.forced, .logprob = score(0), .candidates = {{pick.forced, 0, score(0)}}};
    }
    Choice choice{.token = token(0), .logprob = score(0)};
    for (int rank = 0; rank < pick.candidates; ++rank) {
      choice.candidates.push_back({token(rank), score(rank), score(rank)});
    }
    return choice;
  }

  std::vector<std::uint64_t> cache_;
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
