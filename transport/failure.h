#pragma once

#include <functional>
#include <optional>
#include <string>

namespace spillway {

// An exception in a form that can travel between ranks.
struct Failure {
  std::string reason;
  bool refused = false;  // it was a Refusal

  [[noreturn]] void raise() const;
  int exit_status() const { return refused ? 2 : 1; }

  bool operator==(const Failure&) const = default;
  void serialize(auto& archive) { archive(reason, refused); }
};

// What `work` throws, if anything.
std::optional<Failure> failure_of(const std::function<void()>& work);

}  // namespace spillway
