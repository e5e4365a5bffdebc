#pragma once

#include "model/builder.h"
#include "model/checkpoint/checkpoint.h"

namespace spillway {

// Finds each weight in the checkpoint, checks its type and shape, and records where it is stored.
// Refuses with all the problems at once, and tells the user of entries that the model leaves
// unused.
void bind_checkpoint(Architecture& architecture, const Checkpoint& checkpoint);

}  // namespace spillway
