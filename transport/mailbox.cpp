#include "transport/mailbox.h"

#include <algorithm>

namespace spillway {

void Mailbox::put(Channel channel, Message message) {
  {
    const std::lock_guard lock(mutex_);
    queue(channel).messages.push_back(std::move(message));
  }
  queue(channel).changed.notify_all();
}

Message Mailbox::take(Channel channel, std::optional<Rank> from) {
  auto& [messages, changed] = queue(channel);
  const auto wanted = [&](const Message& message) { return !from || message.from == *from; };
  for (std::unique_lock lock(mutex_);; changed.wait(lock)) {
    if (failure_) failure_->raise();
    const auto found = std::find_if(messages.begin(), messages.end(), wanted);
    if (found == messages.end()) continue;
    Message message = std::move(*found);
    messages.erase(found);
    return message;
  }
}

bool Mailbox::ready(Channel channel) {
  const std::lock_guard lock(mutex_);
  return failure_ || !queue(channel).messages.empty();
}

bool Mailbox::fail(const Failure& failure) {
  const std::lock_guard lock(mutex_);
  if (failure_) return false;
  failure_ = failure;
  for (Queue& each : queues_) each.changed.notify_all();
  return true;
}

std::optional<Failure> Mailbox::failure() {
  const std::lock_guard lock(mutex_);
  return failure_;
}

}  // namespace spillway
