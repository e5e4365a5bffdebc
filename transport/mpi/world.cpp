#include "transport/mpi/world.h"

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "transport/mpi/launcher.h"
#include "transport/mpi/wire.h"

namespace spillway {
namespace {

// Defaults only: the user's environment or mpirun's command line overrides each.
void prefer_settings() {
  // Polling must not hand the core to a compute thread for a whole time slice.
  setenv("OMPI_MCA_mpi_yield_when_idle", "0", 0);
  // Left to choose, a host with InfiniBand takes another PML than one without, and the run ends.
  // Every host has ob1, which picks a way to reach each peer, and it starts 0.2 s sooner.
  setenv("OMPI_MCA_pml", "ob1", 0);
}

struct Introduction {
  std::array<char, 72> host{};
  Doorbell::Address doorbell = 0;
};

std::vector<Introduction> introduce(const Doorbell& doorbell) {
  Introduction own{.doorbell = doorbell.address()};
  host_name().copy(own.host.data(), own.host.size() - 1);
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  std::vector<Introduction> all(size);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallgather(&own, sizeof own, MPI_BYTE, all.data(), sizeof own, MPI_BYTE, MPI_COMM_WORLD,
                 &request);
  while (!is_complete(request)) std::this_thread::sleep_for(std::chrono::microseconds(100));
  return all;
}

}  // namespace

std::string mpi_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return {text.data(), std::strcspn(text.data(), ",\n")};
}

World join_world(const Doorbell& doorbell) {
  prefer_settings();
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  World world;
  MPI_Comm_rank(MPI_COMM_WORLD, &world.self);
  for (const Introduction& member : introduce(doorbell)) {
    world.members.push_back({member.host.data(), member.doorbell, doorbell.ring(member.doorbell)});
  }
  return world;
}

void leave_world() { MPI_Finalize(); }

void end_world(int status) {
  see_launcher_out(std::chrono::seconds(5));
  // MPI_Abort waits for the launcher, which may be on the far side of a cut link.
  std::thread([status] {
    std::this_thread::sleep_for(std::chrono::seconds(2));
    _exit(status);
  }).detach();
  MPI_Abort(MPI_COMM_WORLD, status);
  _exit(status);
}

}  // namespace spillway
