#pragma once

#include "model/builder.h"

namespace spillway {

// Makes each tied group one weight. Where a checkpoint stores different numbers under two of a
// group's names, both are kept, with a warning.
Model tie_weights(Architecture architecture);

}  // namespace spillway
