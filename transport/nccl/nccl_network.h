#pragma once

#include <memory>

#include "transport/device_link.h"

namespace spillway {

// Each link is a communicator of two with a stream of its own, so that no link waits for another.
std::unique_ptr<DeviceNetwork> nccl_network(int gpu);

}  // namespace spillway
