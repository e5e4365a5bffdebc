#pragma once

#include <string>
#include <vector>

#include "base/types.h"
#include "transport/mpi/doorbell.h"

// The start and end of MPI in this process. All of these are for the one thread that owns it.
namespace spillway {

struct World {
  struct Member {
    std::string host;
    Doorbell::Address doorbell = 0;
    bool within_earshot = false;  // its doorbell can be rung from here
  };

  Rank self = 0;
  std::vector<Member> members;  // by rank
};

World join_world(const Doorbell& doorbell);
void leave_world();

// Has the launcher end every rank, paused ones too, and exit with `status`.
[[noreturn]] void end_world(int status);

}  // namespace spillway
