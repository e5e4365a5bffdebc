#include "transport/transport.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <cstdlib>
#include <string_view>

#include "transport/mpi/mpi_transport.h"

namespace spillway {
namespace {

// Starting MPI takes longer than a small model's answer, so a rank that is alone does without.
bool launched_with_peers() {
  if (const char* ranks = std::getenv("OMPI_COMM_WORLD_SIZE")) {
    return std::string_view(ranks) != "1";
  }
  return std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr;  // srun
}

}  // namespace

std::string Transport::name(Rank rank) const {
  return fmt::format("rank {} on {}", rank, host(rank));
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

std::unique_ptr<Transport> connect_ranks() {
  return launched_with_peers() ? connect_over_mpi() : std::move(local_ranks(1).front());
}

}  // namespace spillway
