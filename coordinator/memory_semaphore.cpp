#include "coordinator/memory_semaphore.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace spillway {

MemorySemaphore::Claim::Claim(std::shared_ptr<MemorySemaphore> semaphore, Bytes bytes)
    : semaphore_(std::move(semaphore)), bytes_(std::min(bytes, semaphore_->max_claim())) {}

MemorySemaphore::Claim::~Claim() {
  std::unique_lock lock(semaphore_->mutex_);
  if (granted_) {
    (overtook_ ? semaphore_->overtaken_ : semaphore_->in_order_) -= bytes_;
  } else {
    semaphore_->queue_.remove(this);
  }
  semaphore_->grant_what_fits(std::move(lock));
}

void MemorySemaphore::Claim::request(bool interactive, std::function<void()> on_granted) {
  std::unique_lock lock(semaphore_->mutex_);
  may_overtake_ = interactive && bytes_ <= semaphore_->limit_ / 16;
  on_granted_ = std::move(on_granted);
  semaphore_->queue_.push_back(this);
  semaphore_->grant_what_fits(std::move(lock));
}

void MemorySemaphore::Claim::withdraw() {
  std::function<void()> dropped;  // destroyed outside the lock, since it may own this claim
  std::unique_lock lock(semaphore_->mutex_);
  semaphore_->queue_.remove(this);
  dropped.swap(on_granted_);
  semaphore_->grant_what_fits(std::move(lock));
}

bool MemorySemaphore::Claim::granted() const {
  const std::scoped_lock lock(semaphore_->mutex_);
  return granted_;
}

bool MemorySemaphore::Claim::grow(Bytes more) {
  MemorySemaphore& all = *semaphore_;
  const std::scoped_lock lock(all.mutex_);
  if (all.in_order_ + all.overtaken_ + more > all.limit_) return false;
  (overtook_ ? all.overtaken_ : all.in_order_) += more;
  bytes_ += more;
  return true;
}

Bytes MemorySemaphore::Claim::bytes() const {
  const std::scoped_lock lock(semaphore_->mutex_);
  return bytes_;
}

std::int64_t MemorySemaphore::waiting() const {
  const std::scoped_lock lock(mutex_);
  return std::ssize(queue_);
}

void MemorySemaphore::close() {
  std::vector<std::function<void()>> dropped;  // as in `withdraw`
  const std::scoped_lock lock(mutex_);
  for (Claim* claim : std::exchange(queue_, {}))
    dropped.push_back(std::exchange(claim->on_granted_, {}));
}

void MemorySemaphore::grant_what_fits(std::unique_lock<std::mutex> lock) {
  std::vector<std::function<void()>> calls;
  for (auto place = queue_.begin(); place != queue_.end();) {
    Claim& claim = **place;
    const bool in_turn =
        place == queue_.begin() && (in_order_ == 0 || in_order_ + claim.bytes_ <= limit_ / 4 * 3);
    const bool overtakes = claim.may_overtake_ && overtaken_ + claim.bytes_ <= limit_ / 8;
    if (!(in_turn || overtakes) || in_order_ + overtaken_ + claim.bytes_ > limit_) {
      ++place;
      continue;
    }
    place = queue_.erase(place);
    claim.granted_ = true;
    claim.overtook_ = !in_turn;
    (in_turn ? in_order_ : overtaken_) += claim.bytes_;
    if (claim.on_granted_) calls.push_back(std::exchange(claim.on_granted_, {}));
  }
  lock.unlock();
  for (const auto& call : calls) call();
}

}  // namespace spillway
