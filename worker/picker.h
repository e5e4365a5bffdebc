#pragma once

#include <span>
#include <vector>

#include "transport/step.h"
#include "worker/kernels/kernels.h"

namespace spillway {

using Picks = std::span<const Pick* const>;

// Does what `choose` does, in a device's own memory, so that only the choices cross to the host.
class Picker {
 public:
  virtual ~Picker() = default;

  // On the compute queue. `logits` is float32 [picks, vocabulary] without gaps, and may be
  // overwritten. The picks must last until their choices are taken.
  virtual void pick(Picks picks, const Matrix& logits) = 0;
  // For all picks since the last call, once the queue has passed them.
  virtual std::vector<Choice> take_choices() = 0;
};

}  // namespace spillway
