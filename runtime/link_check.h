#pragma once

#include "planner/cluster.h"
#include "transport/transport.h"

namespace spillway {

struct LinkCheck {
  Rank from = 0;
  Rank to = 0;
  Link link;
  bool intact = true;  // whether every checksum matched

  void serialize(auto& archive) { archive(from, to, link.speed, link.latency, intact); }
};

// Times and verifies the link between `from` and `to` in both directions. Both must call it, and
// only `from` gets the figures; any other rank returns at once.
LinkCheck check_link(Transport& transport, Rank from, Rank to);

}  // namespace spillway
