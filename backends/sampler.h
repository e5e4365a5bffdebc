#pragma once

#include <span>
#include <vector>

#include "backends/kernels.h"
#include "program/step.h"

namespace spillway {

using SampleRequests = std::span<const SampleRequest* const>;

// Does what `sample_row` does, in a device's own memory, so that only the choices cross to the
// host.
class Sampler {
 public:
  virtual ~Sampler() = default;

  // On the compute queue. `logits` is float32 [picks, vocabulary] without gaps, and may be
  // overwritten. The picks must last until their choices are taken.
  virtual void sample(SampleRequests samples, const Matrix& logits) = 0;
  // For all picks since the last call, once the queue has passed them.
  virtual std::vector<SampleResult> take_results() = 0;
};

}  // namespace spillway
