#include "coordinator/memory_semaphore.h"

#include <utility>
#include <vector>

namespace spillway {

MemorySemaphore::Claim::~Claim() {
  std::unique_lock lock(account_.mutex_);
  if (granted_) {
    account_.used_ -= bytes_;
  } else {
    account_.queue_.remove(this);
  }
  account_.grant_what_fits(std::move(lock));
}

void MemorySemaphore::Claim::request(std::function<void()> on_granted) {
  std::unique_lock lock(account_.mutex_);
  on_granted_ = std::move(on_granted);
  account_.queue_.push_back(this);
  account_.grant_what_fits(std::move(lock));
}

void MemorySemaphore::Claim::withdraw() {
  std::function<void()> dropped;  // destroyed outside the lock, since it may own this claim
  std::unique_lock lock(account_.mutex_);
  account_.queue_.remove(this);
  dropped.swap(on_granted_);
  account_.grant_what_fits(std::move(lock));
}

bool MemorySemaphore::Claim::granted() const {
  const std::scoped_lock lock(account_.mutex_);
  return granted_;
}

bool MemorySemaphore::Claim::grow(Bytes more) {
  const std::scoped_lock lock(account_.mutex_);
  if (account_.used_ + more > account_.limit_) return false;
  account_.used_ += more;
  bytes_ += more;
  return true;
}

Bytes MemorySemaphore::Claim::bytes() const {
  const std::scoped_lock lock(account_.mutex_);
  return bytes_;
}

std::int64_t MemorySemaphore::waiting() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(queue_);
}

// Strictly in order, or a large claim could starve. A quarter stays free for claims to grow.
void MemorySemaphore::grant_what_fits(std::unique_lock<std::mutex> lock) {
  std::vector<std::function<void()>> calls;
  while (!queue_.empty() && (used_ == 0 || used_ + queue_.front()->bytes_ <= limit_ / 4 * 3)) {
    Claim& claim = *queue_.front();
    queue_.pop_front();
    claim.granted_ = true;
    used_ += claim.bytes_;
    if (claim.on_granted_) calls.push_back(std::exchange(claim.on_granted_, {}));
  }
  lock.unlock();
  for (const auto& call : calls) call();
}

}  // namespace spillway
