#pragma once

#include "backends/cuda/scores.h"

namespace spillway {

// Every shape follows from the picks alone, so the host never asks the device for a number.
class AtenSampler final : public Sampler {
 public:
  // Temporaries hold about `piece` numbers.
  AtenSampler(c10::Device device, std::int64_t piece) : device_(device), chunk_(piece) {}
  ~AtenSampler() override;

  void sample(SampleRequests samples, const Matrix& logits) override;
  std::vector<SampleResult> take_results() override;

 private:
  // On the host, with a row for each pick and as many columns as any of them asks for.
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
