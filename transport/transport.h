#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"
#include "transport/failure.h"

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
  virtual std::string host(Rank rank) const = 0;
  // On rank 0: the time since `rank` was last heard from. Normally at most about half a second.
  virtual double silent_seconds(Rank /*rank*/) const { return 0; }

  // "rank 2 on node-b"
  std::string name(Rank rank) const;

  // Returns at once; the transfer proceeds while the caller computes. `to` may be this rank.
  virtual void send(Rank to, Channel channel, Payload payload) = 0;

  // Sleeps until a message comes. Throws, naming the rank and host, once any rank has failed.
  virtual Message receive(Channel channel) = 0;
  // Leaves the messages of other ranks in the queue.
  virtual Payload receive_from(Rank from, Channel channel) = 0;
  // Whether `receive` would return, or throw, without sleeping.
  virtual bool has_message(Channel channel) = 0;

  // Ends the run on every rank: each `receive` throws the first reason given, and other ranks are
  // told where it came from. Under MPI, processes that have not left a few seconds later are ended.
  virtual void abort(const Failure& failure) = 0;
  void abort(const std::string& reason) { abort(Failure{reason}); }

  // A rank's last call, with the error that stopped it, if any. Returns what ended the run early,
  // which exactly one rank has then shown to the user.
  virtual std::optional<Failure> leave(const std::optional<Failure>& own) = 0;
};

// "Open MPI v4.1.4". Does not start MPI.
std::string mpi_version();

std::string host_name();

// Whether mpirun or srun started this process.
bool was_launched();

// MPI under a launcher, otherwise a single rank.
std::unique_ptr<Transport> connect_ranks();

// `count` ranks inside this process.
std::vector<std::unique_ptr<Transport>> local_ranks(int count);

}  // namespace spillway
