#include "transport/transport.h"

#include <fmt/format.h>
#include <sys/utsname.h>

#include <cstdlib>

#include "base/environment.h"
#include "base/error.h"
#include "transport/mpi/mpi_transport.h"

namespace spillway {
namespace {

struct Launch {
  const char* launcher = "";
  const char* size_variable = "";
  const char* fix = "";
  long processes = 0;  // 0 if no launcher says
};

// Innermost first, since mpirun and mpiexec may themselves run under srun. SLURM_NTASKS says
// nothing: a batch script has it too, and is one process.
constexpr Launch launchers[] = {
    {"mpirun", "OMPI_COMM_WORLD_SIZE", "the mpirun of that Open MPI"},
    {"a PMI launcher (MPICH's mpiexec, or srun --mpi=pmi2)", "PMI_SIZE",
     "the mpirun of that Open MPI, or srun --mpi=pmix"},
    {"srun", "SLURM_STEP_NUM_TASKS", "srun --mpi=pmix, or mpirun inside the allocation"}};

Launch find_launch() {
  // The shell of salloc or srun --pty is one process, whatever the size of its step.
  if (!was_launched() && !first_variable({"SLURM_PTY_PORT"}).empty()) return {};
  for (Launch launch : launchers) {
    launch.processes = std::strtol(first_variable({launch.size_variable}).c_str(), nullptr, 10);
    if (launch.processes > 0) return launch;
  }
  return {};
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

bool was_launched() {
  return !first_variable({"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"}).empty();
}

std::unique_ptr<Transport> connect_ranks() {
  const Launch launch = find_launch();
  // Starting MPI takes longer than a small model's answer, so a rank that is alone does without.
  std::unique_ptr<Transport> transport = was_launched() && launch.processes != 1
                                             ? connect_over_mpi()
                                             : std::move(local_ranks(1).front());
  // Each process would otherwise load the whole model and do all of the work.
  if (transport->size() == 1 && launch.processes > 1) {
    refuse(
        "{} started {} processes that {} cannot join into one run; use {}. To run each "
        "process alone, set {}=1",
        launch.launcher, launch.processes, mpi_version(), launch.fix, launch.size_variable);
  }
  return transport;
}

}  // namespace spillway
