#pragma once

#include "worker/kernels/cuda/scores.h"

namespace spillway {

// Every shape follows from the picks alone, so the host never asks the device for a number.
class AtenPicker final : public Picker {
 public:
  // Temporaries hold about `piece` numbers.
  AtenPicker(c10::Device device, std::int64_t piece) : device_(device), piece_(piece) {}
  ~AtenPicker() override;

  void pick(Picks picks, const Matrix& logits) override;
  std::vector<Choice> take_choices() override;

 private:
  // On the host, with a row for each pick and as many columns as any of them asks for.
  struct Answers {
    Picks picks;
    at::Tensor highest;   // logit
    Ranking top;          // by log-probability
    Ranking best;         // after penalties; a drawn or forced token takes the first one's place
    at::Tensor logprobs;  // of `best.tokens`

    Choice choice(std::int64_t row) const;
    std::vector<Candidate> candidates(std::int64_t row) const;
  };

  Answers answer(Picks picks, const at::Tensor& logits) const;

  c10::Device device_;
  std::int64_t piece_;
  std::vector<Answers> queued_;
};

}  // namespace spillway
