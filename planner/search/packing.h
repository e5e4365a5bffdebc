#pragma once

#include <optional>

#include "planner/search/partition.h"
#include "planner/search/sizing.h"

namespace spillway {

// How much of its node's memory and disk a GPU may count on for weights.
enum class HostShare { none, equal, whole };

// Cuts that fit, whatever their speed, for budgets so tight that moving one layer at a time finds
// none. A model has only a few kinds of atom, so this tries every number of each kind on each
// device. Gives up at once if there are too many kinds for that.
std::optional<Partition> pack_atoms(const Problem& problem, HostShare share);

}  // namespace spillway
