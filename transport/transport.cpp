#include "transport/transport.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include "base/environment.h"
#include "transport/mpi/mpi_transport.h"

namespace spillway {

std::string Transport::name(Rank rank) const {
  return fmt::format("rank {} on {}", rank, host(rank));
}

std::string host_name() {
  utsname system{};
  uname(&system);
  return system.nodename;
}

bool was_launched() {
  return !first_variable({"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}).empty();
}

// Starting MPI takes longer than a small model's answer, so a rank that is alone does without.
std::unique_ptr<Transport> connect_ranks() {
  const bool alone = !was_launched() || first_variable({"OMPI_COMM_WORLD_SIZE"}) == "1";
  return alone ? std::move(local_ranks(1).front()) : connect_over_mpi();
}

}  // namespace spillway
