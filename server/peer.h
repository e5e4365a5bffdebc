#pragma once

#include <sys/types.h>

#include <optional>

namespace spillway {

// The user who owns the other end of a TCP connection, as the kernel tells it. Nothing if that end
// is on another host or in another network namespace, or has been closed.
std::optional<uid_t> peer_user(int connection);

}  // namespace spillway
