#pragma once

#include "transport/transport.h"

namespace spillway {

// This process's ranks, over the kind of link that this test program is for. None if the machine
// lacks what that takes.
std::vector<std::unique_ptr<Transport>> ranks_under_test();

}  // namespace spillway
