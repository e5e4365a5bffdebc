#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "base/types.h"

namespace spillway {

// Bounds the memory of requests in the engine and their replies. A request claims its expected need
// before it starts, and more if its answer runs longer. Thread-safe.
//
// Claims are granted in order up to three quarters of the limit. Small interactive ones may
// overtake into a further eighth, and the last eighth is left for growth.
class MemorySemaphore {
 public:
  // Gives its bytes back, or leaves the queue, when it is destroyed.
  class Claim {
   public:
    // For `bytes`, or for `max_claim` if that is less.
    Claim(std::shared_ptr<MemorySemaphore> semaphore, Bytes bytes);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

    // Whichever call grants the claim, this one or one that frees memory, calls `on_granted`.
    void request(bool interactive, std::function<void()> on_granted = {});
    // Does nothing to a claim that has been granted.
    void withdraw();
    bool granted() const;

    // Does not wait: returns false if the memory is not free.
    bool grow(Bytes more);
    Bytes bytes() const;

   private:
    friend MemorySemaphore;

    std::shared_ptr<MemorySemaphore> semaphore_;
    Bytes bytes_;
    bool may_overtake_ = false;
    bool overtook_ = false;
    bool granted_ = false;
    std::function<void()> on_granted_;
  };

  explicit MemorySemaphore(Bytes limit) : limit_(limit) {}

  static Bytes max_claim(Bytes limit) { return limit / 8 * 7; }
  Bytes max_claim() const { return max_claim(limit_); }
  std::int64_t waiting() const;

  // Withdraws every claim that waits.
  void close();

 private:
  void grant_what_fits(std::unique_lock<std::mutex> lock);

  const Bytes limit_;
  mutable std::mutex mutex_;  // guards the claims too
  Bytes in_order_ = 0;        // held by claims that waited their turn
  Bytes overtaken_ = 0;       // and by the others
  std::list<Claim*> queue_;
};

}  // namespace spillway
