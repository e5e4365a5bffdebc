#include "coordinator/http/allowance.h"

#include <utility>
#include <vector>

namespace spillway {

void Allowance::await(Claim claim, std::int64_t amount, std::function<void()> start) {
  std::unique_lock lock(mutex_);
  waiting_.emplace(claim, Wish{amount, std::move(start)});
  start_what_fits(std::move(lock));
}

void Allowance::withdraw(Claim claim) {
  std::unique_lock lock(mutex_);
  const auto withdrawn = waiting_.extract(claim);  // destroyed outside the lock
  start_what_fits(std::move(lock));
}

std::int64_t Allowance::waiting() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(waiting_);
}

void Allowance::release(Claim claim) {
  std::unique_lock lock(mutex_);
  if (const auto held = held_.extract(claim)) free_ += held.mapped();
  start_what_fits(std::move(lock));
}

// Nobody overtakes, or a large claim might wait for ever.
void Allowance::start_what_fits(std::unique_lock<std::mutex> lock) {
  std::vector<std::function<void()>> starts;
  while (!waiting_.empty() && waiting_.begin()->second.amount <= free_) {
    auto next = waiting_.extract(waiting_.begin());
    free_ -= held_[next.key()] = next.mapped().amount;
    starts.push_back(std::move(next.mapped().start));
  }
  lock.unlock();
  for (const auto& start : starts) start();
}

}  // namespace spillway
