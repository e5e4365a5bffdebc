#include "server/ids.h"

#include <fmt/format.h>

#include <chrono>
#include <random>

namespace spillway {

std::string new_id() {
  thread_local std::mt19937 random(std::random_device{}());
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return fmt::format("{:016x}{:08x}", std::chrono::nanoseconds(now).count(), random());
}

std::int64_t unix_seconds() {
  return std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
}

}  // namespace spillway
