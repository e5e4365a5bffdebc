#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "base/types.h"

namespace spillway {

using Payload = std::vector<std::byte>;

// Each channel of a rank is one queue with one reader.
enum class Channel {
  setup,        // collectives, outside of a run
  worker,       // steps, activations and the order to stop
  coordinator,  // results, to rank 0
};

struct Message {
  Rank from = 0;
  Payload payload;
};

// Messages between ranks, from any thread. Those from one rank on one channel arrive in order.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual Rank rank() const = 0;
  virtual int size() const = 0;

  // Returns at once; the transfer proceeds while the caller computes. `to` may be this rank.
  virtual void send(Rank to, Channel channel, Payload payload) = 0;

  // Sleeps until a message comes. Throws, naming the rank and host, once any rank has failed.
  virtual Message receive(Channel channel) = 0;
  virtual bool has_message(Channel channel) = 0;

  // Ends the run on every rank: each `receive` throws the first reason given.
  virtual void abort(const std::string& reason) = 0;
};

// MPI under a launcher, otherwise a single rank.
std::unique_ptr<Transport> connect_ranks();

// `count` ranks inside this process.
std::vector<std::unique_ptr<Transport>> local_ranks(int count);

}  // namespace spillway
