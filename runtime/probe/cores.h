#pragma once

#include <vector>

namespace spillway {

// The cores that this process may run on. Unless it is told how to bind, Open MPI confines each
// rank to one core or socket; this first widens that to all that the launcher may use. Warns if
// the process is left with one core and its launcher has many.
std::vector<int> claim_cores(int ranks_on_host);

}  // namespace spillway
