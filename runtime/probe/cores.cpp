#include "runtime/probe/cores.h"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <string>

#include "base/log.h"

namespace spillway {
namespace {

// Empty for a process that is gone or out of sight.
cpu_set_t affinity(pid_t process) {
  cpu_set_t cores;
  CPU_ZERO(&cores);
  ::sched_getaffinity(process, sizeof cores, &cores);
  return cores;
}

// Open MPI 5 does not tell its ranks which options it was given.
bool launcher_was_asked_to_bind() {
  const std::set<std::string> requests = {"--bind-to", "--map-by", "--cpu-list", "--cpu-set",
                                          "--rankfile"};
  std::ifstream words("/proc/" + std::to_string(::getppid()) + "/cmdline");
  for (std::string word; std::getline(words, word, '\0');) {
    if (requests.contains(word.substr(0, word.find('=')))) return true;
  }
  return false;
}

bool bound_by_default() {
  if (!std::getenv("OMPI_COMM_WORLD_SIZE")) return false;
  for (const char* request : {"OMPI_MCA_hwloc_base_binding_policy", "OMPI_MCA_hwloc_base_cpu_set",
                              "OMPI_MCA_hwloc_base_cpu_list", "OMPI_MCA_rmaps_base_mapping_policy",
                              "OMPI_MCA_orte_rankfile", "PRTE_MCA_hwloc_default_binding_policy"}) {
    if (std::getenv(request)) return false;
  }
  // Open MPI 4 says so when it binds. Version 5 does not, and is known by its launcher's variable.
  return std::getenv("OMPI_MCA_orte_bound_at_launch") ||
         (std::getenv("PRTE_LAUNCHED") && !launcher_was_asked_to_bind());
}

}  // namespace

std::vector<int> claim_cores(int ranks_on_host) {
  const cpu_set_t launcher = affinity(::getppid());
  if (bound_by_default() && CPU_COUNT(&launcher) > 0) {
    for (const auto& thread : std::filesystem::directory_iterator("/proc/self/task")) {
      ::sched_setaffinity(std::stoi(thread.path().filename()), sizeof launcher, &launcher);
    }
  }
  const cpu_set_t own = affinity(0);
  if (CPU_COUNT(&own) == 1 && CPU_COUNT(&launcher) > ranks_on_host) {
    warn(
        "this rank is bound to one of {} cores; to use more, start it without taskset, with "
        "mpirun --bind-to none or with srun --cpus-per-task",
        CPU_COUNT(&launcher));
  }
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &own)) cores.push_back(core);
  }
  return cores;
}

}  // namespace spillway
