#pragma once

#include <mpi.h>

#include <deque>
#include <map>
#include <vector>

#include "transport/transport.h"

namespace spillway {

// A payload on its way to or from `peer`.
struct WireMessage {
  Rank peer = 0;
  int tag = 0;  // below 100
  Payload payload;
};

// Non-blocking messages of any size over MPI, in order between two ranks. They progress only during
// `advance`. For the one thread that owns MPI.
class Wire {
 public:
  enum class Sent { when_buffered, when_received };

  struct Progress {
    std::vector<WireMessage> arrived;
    std::vector<Rank> heard;  // the ranks from which part of a message came
  };

  void send(WireMessage parcel, Sent sent = Sent::when_buffered);
  Progress advance();

  bool sending() const { return !outgoing_.empty(); }
  bool sending_to(Rank peer) const { return outgoing_.contains(peer); }
  bool receiving() const { return !incoming_.empty(); }

  // Parts of non-empty messages sent and received so far.
  std::int64_t parts_moved() const { return parts_moved_; }

 private:
  struct Transfer {
    WireMessage parcel;
    std::size_t posted = 0;  // bytes that have been handed to MPI
    std::deque<MPI_Request> requests;
  };
  using Transfers = std::map<Rank, std::deque<Transfer>>;  // no queue is empty

  void accept_offers();
  void complete(Transfers& transfers, Progress& progress);

  Transfers outgoing_;
  Transfers incoming_;
  std::int64_t parts_moved_ = 0;
};

bool is_complete(MPI_Request& request);

}  // namespace spillway
