#include "server/limits.h"

#include <algorithm>

namespace spillway {

ServerLimits ServerLimits::within(Bytes memory) {
  memory = std::max(memory, min_memory);
  ServerLimits limits;
  Bytes left = memory;
  // No share needs more than its default.
  const auto take = [&](Bytes& share, Bytes parts, Bytes copies = 1) {
    share = std::min(share, memory / parts);
    left -= share * copies;
  };
  Bytes connection_memory = static_cast<Bytes>(limits.connections) * memory_per_connection;
  take(connection_memory, 4);
  limits.connections = connection_memory / memory_per_connection;
  take(limits.head_memory, 64);
  take(limits.small_handler_memory, 64, handler_threads);
  take(limits.small_body_memory, 64);
  take(limits.large_body_memory, 20);
  take(limits.upload_memory, 32);
  take(limits.reply_memory, 20);
  take(limits.stream_memory, 20);
  limits.large_handler_memory = std::min(limits.large_handler_memory, left);
  limits.keyless_memory =
      std::min(limits.keyless_memory, std::max(limits.max_body(), limits.small_body_memory / 2));
  return limits;
}

// Every JSON string, array and object is an allocation of its own, however short its text.
Bytes ServerLimits::memory_to_handle(std::string_view body) {
  constexpr Bytes per_allocation = 64;
  const auto allocates = [](char byte) { return byte == '"' || byte == '[' || byte == '{'; };
  return intake_bytes_per_byte * std::ssize(body) +
         per_allocation * std::ranges::count_if(body, allocates);
}

}  // namespace spillway
