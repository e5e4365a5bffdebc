#pragma once

#include <array>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "transport/transport.h"

namespace spillway {

constexpr int channel_count = static_cast<int>(Channel::coordinator) + 1;

// The receiving side of a rank: what has arrived on each channel, and the first failure.
class Mailbox {
 public:
  void put(Channel channel, Message message);
  // Sleeps until there is a message, from `from` if given. Raises the failure once there is one.
  Message take(Channel channel, std::optional<Rank> from = {});
  bool ready(Channel channel);

  // Keeps only the first failure, and says whether this was it.
  bool fail(const Failure& failure);
  std::optional<Failure> failure();

 private:
  struct Queue {
    std::deque<Message> messages;
    std::condition_variable changed;
  };

  Queue& queue(Channel channel) { return queues_[static_cast<std::size_t>(channel)]; }

  std::mutex mutex_;
  std::array<Queue, channel_count> queues_;
  std::optional<Failure> failure_;
};

// The half of Transport that is the same over every kind of link.
class MailboxTransport : public Transport {
 public:
  Message receive(Channel channel) final { return mailbox().take(channel); }
  Payload receive_from(Rank from, Channel channel) final {
    return mailbox().take(channel, from).payload;
  }
  bool has_message(Channel channel) final { return mailbox().ready(channel); }

 protected:
  virtual Mailbox& mailbox() = 0;

  // The failure with this rank's name added, for other ranks.
  Failure signed_by_this_rank(const Failure& failure) const {
    return {name(rank()) + ": " + failure.reason, failure.refused};
  }
};

}  // namespace spillway
