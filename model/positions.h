#pragma once

#include "model/config.h"
#include "model/model.h"

// Position encodings that are computed, not learned.
namespace spillway {

struct ScaledRope {
  Rope rope;
  int context = 0;  // the positions that it serves
};

// From `rope_parameters`, or from `rope_theta` and `rope_scaling` as transformers 4 writes them.
ScaledRope configure_rope(const Config& config, int head_size, int max_positions);

// Tables of sines, then cosines. The two differ in their frequencies and in how they round.
Weight fairseq_sinusoids(int positions, int width);
Weight marian_sinusoids(int positions, int width);

}  // namespace spillway
