#include "ranks.h"

namespace spillway {

// By itself, three threads; under mpirun, each process is one rank.
std::vector<std::unique_ptr<Transport>> ranks_under_test() {
  std::vector<std::unique_ptr<Transport>> ranks;
  ranks.push_back(connect_ranks());
  return ranks.front()->size() == 1 ? local_ranks(3) : std::move(ranks);
}

}  // namespace spillway
