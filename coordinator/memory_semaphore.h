#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "base/types.h"

namespace spillway {

// Bounds the memory of requests in the engine and their replies. A request claims its expected need
// before it starts, and more if its answer runs longer. Thread-safe.
class MemorySemaphore {
 public:
  // Gives its bytes back, or leaves the queue, when it is destroyed.
  class Claim {
   public:
    Claim(MemorySemaphore& account, Bytes bytes) : account_(account), bytes_(bytes) {}
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Queues the claim, which must not exceed the limit. Claims are granted in order, by this call
    // or by the one that frees memory, which then calls `on_granted`.
    void request(std::function<void()> on_granted = {});
    // Does nothing to a claim that has been granted.
    void withdraw();
    bool granted() const;

    // Does not wait: returns false if the memory is not free.
    bool grow(Bytes more);
    Bytes bytes() const;

   private:
    friend MemorySemaphore;

    MemorySemaphore& account_;
    Bytes bytes_;
    bool granted_ = false;
    std::function<void()> on_granted_;
  };

  explicit MemorySemaphore(Bytes limit) : limit_(limit) {}

  Bytes limit() const { return limit_; }
  std::int64_t waiting() const;

 private:
  void grant_what_fits(std::unique_lock<std::mutex> lock);

  const Bytes limit_;
  mutable std::mutex mutex_;  // guards the claims too
  Bytes used_ = 0;
  std::list<Claim*> queue_;
};

}  // namespace spillway
