#pragma once

#include "model/config.h"
#include "model/model.h"

// Position encodings that are computed, not learned.
namespace spillway {

struct ScaledRope {
  Rope rope;
  int context = 0;  // the context length that it serves
};

// From `rope_parameters`, or from `rope_theta` and `rope_scaling` as transformers 4 writes them.
ScaledRope configure_rope(const Config& config, int head_size, int max_positions);

// From a section that is shaped like `rope_parameters`. `theta` applies unless it names its own.
ScaledRope configure_rope(const Config& config, const Config& scaling, double theta, int head_size,
                          int max_positions);

// A base of rope's frequencies, which must be above 1.
double rope_theta(const Config& config, const char* key, double fallback);

// Tables of sines, then cosines. The two differ in their frequencies and in how they round.
Weight fairseq_sinusoids(int positions, int width);
Weight marian_sinusoids(int positions, int width);

}  // namespace spillway
