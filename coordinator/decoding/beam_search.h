#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "coordinator/decoding/decode_strategy.h"

namespace spillway {

// Beam search as in transformers, with its float32 scores and stopping rules. When it ends, it
// writes all `n` answers for one prompt part, best first.
class BeamSearch : public DecodeStrategy {
 public:
  BeamSearch(Reply& reply, int part);

 private:
  struct Beam {
    float score = 0;
    // Only if the request asks for log-probabilities, or has stop strings:
    std::vector<std::shared_ptr<const SampleResult>> results;
    std::optional<TextStream> text;
    StopFilter stops;
  };

  struct Extension {
    int parent = 0;
    Candidate candidate;  // its score includes all earlier tokens
  };

  struct Finished {
    float score = 0;  // after the length penalty
    std::vector<Token> tokens;
    std::vector<std::shared_ptr<const SampleResult>> results;
    FinishReason reason = FinishReason::stop;
  };

  void complete(SampleRequest& sample, int generated) const override;
  std::vector<int> extend(std::span<SampleResult> results) override;

  int candidates() const;
  float per_token(float score, int tokens) const;
  std::vector<Extension> best_extensions(std::span<const SampleResult> results) const;
  Beam grow(const Extension& extension, const SampleResult& sampled) const;
  void keep_finished(const Extension& extension, Beam beam, FinishReason reason);
  bool can_improve() const;
  void write_answers();

  std::vector<Beam> beams_;         // parallel to `sequences_`, best first
  std::vector<Finished> finished_;  // best first
};

}  // namespace spillway
