#pragma once

#include "backends/cuda/scores.h"

namespace spillway {

// The GPU sampler. Every shape follows from the SampleRequests, so the host never has to sync.
class AtenSampler final : public Sampler {
 public:
  // Temporaries hold about `piece` elements.
  AtenSampler(c10::Device device, std::int64_t piece) : device_(device), chunk_(piece) {}
  ~AtenSampler() override;

  void sample(SampleRequests samples, const Matrix& logits) override;
  std::vector<SampleResult> take_results() override;

 private:
  // On the host, with a row per SampleRequest and as many columns as any of them needs.
  struct Answers {
    SampleRequests samples;
    at::Tensor highest;   // logit
    Ranking top;          // by log-probability
    Ranking best;         // after penalties; a drawn or forced token takes the first one's place
    at::Tensor logprobs;  // of `best.tokens`

    SampleResult sampled(std::int64_t row) const;
    std::vector<Candidate> candidates(std::int64_t row) const;
  };

  Answers answer(SampleRequests samples, const at::Tensor& logits) const;

  c10::Device device_;
  std::int64_t chunk_;
  std::vector<Answers> queued_;
};

}  // namespace spillway
