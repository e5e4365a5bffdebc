#pragma once

#include <chrono>
#include <cstddef>
#include <string_view>

#include "base/types.h"
#include "coordinator/requests/request_limits.h"

namespace spillway {

// Memory is in bytes over all connections. `within` divides a total among the shares.
struct ServerLimits {
  static constexpr std::size_t handler_threads = 4;  // and one more for large bodies
  static constexpr Bytes memory_per_connection = 6 * kib;
  static constexpr Bytes memory_per_upload = 128 * kib;
  static constexpr Bytes min_memory = 8 * mib;

  static ServerLimits within(Bytes memory);

  // What a handler may need for this body.
  static Bytes memory_to_handle(std::string_view body);
  Bytes max_body() const { return large_handler_memory / intake_bytes_per_byte; }
  Bytes max_small_body() const { return small_handler_memory / intake_bytes_per_byte; }

  Bytes head_bytes = 16 * kib;
  std::size_t connections = 4096;
  Bytes head_memory = 8 * mib;  // beyond `memory_per_connection`

  Bytes small_handler_memory = 8 * mib;  // for each thread
  Bytes large_handler_memory = 256 * mib;
  Bytes small_body_memory = 32 * mib;  // of bodies that are being read or handled
  Bytes large_body_memory = 64 * mib;
  Bytes keyless_memory = 16 * mib;  // the part of those that bodies without the key may ask for
  Bytes upload_memory = 16 * mib;
  Bytes reply_memory = 64 * mib;   // of unsent replies; past it, handlers wait
  Bytes stream_memory = 64 * mib;  // of unsent events; past it, the furthest behind is dropped

  // Set until the plan is known, so a body that is too large now may fit later.
  bool provisional = false;

  // How long a client may take to send a head, or to send or accept 64 KiB of a body.
  std::chrono::milliseconds patience{30'000};
  // The same while others wait for connections or memory, so that slow clients are dropped sooner.
  std::chrono::milliseconds patience_when_full{2'000};
  std::chrono::milliseconds stream_silence{5'000};  // after which a keep-alive is sent
};

}  // namespace spillway
