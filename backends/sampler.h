#pragma once

#include <span>
#include <vector>

#include "backends/kernels.h"
#include "program/step.h"

namespace spillway {

using SampleRequests = std::span<const SampleRequest* const>;

// A sampler on the device: does what `sample_row` does, and copies only the results to the host.
class Sampler {
 public:
  virtual ~Sampler() = default;

  // On the compute queue. `logits` is contiguous float32 [samples, vocabulary], and may be
  // overwritten. `samples` must stay alive until `take_results`.
  virtual void sample(SampleRequests samples, const Matrix& logits) = 0;
  // The results of all samples since the last call, once the queue has passed them.
  virtual std::vector<SampleResult> take_results() = 0;
};

}  // namespace spillway
