#pragma once

#include <chrono>
#include <cstdint>

namespace spillway {

// MPI can only be polled or spun on. A doorbell lets its thread sleep, yet wake at once when
// another thread, or another rank of the same host, has something for it.
class Doorbell {
 public:
  using Address = std::uint64_t;

  Doorbell();
  ~Doorbell();
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;

  Address address() const { return address_; }

  // False if there is no such bell on this host. Never blocks.
  bool ring(Address address) const;
  void ring_own() const { ring(address_); }

  // Whether it rang before the time was up.
  bool wait(std::chrono::nanoseconds longest) const;

 private:
  Address address_;
  int socket_;
};

}  // namespace spillway
