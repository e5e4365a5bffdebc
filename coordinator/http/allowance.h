#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

namespace spillway {

// A fixed amount of something, lent out in the order that it is asked for. Thread-safe.
class Allowance {
 public:
  using Claim = std::uint64_t;  // never 0

  // Gives back what a claim holds, if anything, when it goes out of scope.
  class Release {
   public:
    Release(Allowance& allowance, Claim claim) : allowance_(allowance), claim_(claim) {}
    Release(const Release&) = delete;
    Release& operator=(const Release&) = delete;
    ~Release() { allowance_.release(claim_); }

   private:
    Allowance& allowance_;
    Claim claim_;
  };

  explicit Allowance(std::int64_t total) : free_(total) {}

  Claim new_claim() { return ++last_claim_; }
  // Calls `start` once the claim holds `amount`, which must not be above the total: here, or in
  // the call that makes room.
  void await(Claim claim, std::int64_t amount, std::function<void()> start);
  // Does nothing to a claim that has started.
  void withdraw(Claim claim);

  std::int64_t waiting() const;

 private:
  struct Wish {
    std::int64_t amount = 0;
    std::function<void()> start;
  };

  void release(Claim claim);
  void start_what_fits(std::unique_lock<std::mutex> lock);

  std::atomic<Claim> last_claim_ = 0;
  mutable std::mutex mutex_;
  std::int64_t free_;
  std::map<Claim, Wish> waiting_;
  std::map<Claim, std::int64_t> held_;
};

}  // namespace spillway
