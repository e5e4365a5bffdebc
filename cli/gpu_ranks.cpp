#include "cli/gpu_ranks.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "runtime/claim_gpu.h"

namespace spillway {
namespace {

// Arguments pass through the environment, since mpirun would take a prompt of ":" for its own.
std::string argument_variable(std::size_t index) {
  return fmt::format("SPILLWAY_ARGUMENT_{}", index);
}

// mpirun closes descriptors for its ranks, as of `--input <(...)`, but keeps them itself.
std::string as_seen_from_a_rank(std::string argument) {
  constexpr std::string_view own = "/dev/fd/";
  const std::size_t at = argument.starts_with("--") ? argument.find('=') + 1 : 0;
  if (argument.compare(at, own.size(), own) != 0) return argument;
  return argument.replace(at, own.size(), fmt::format("/proc/{}/fd/", ::getpid()));
}

bool computes(const Command& command) {
  if (const auto* plan = std::get_if<PlanOptions>(&command)) return plan->cluster.empty();
  return !std::holds_alternative<ConvertOptions>(command) &&
         !std::holds_alternative<PrintText>(command);
}

}  // namespace

// CUDA maps streams onto 8 hardware queues by default. Each link adds several streams, and a send
// that waits for its peer can block every stream that shares its queue.
void set_cuda_defaults() { ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0); }

std::vector<const char*> command_line(int count, const char* const* words) {
  std::vector<const char*> all(words, words + count);
  while (const char* word = std::getenv(argument_variable(all.size()).c_str())) all.push_back(word);
  return all;
}

void restart_for_gpus(const Command& command, const std::vector<const char*>& words) {
  if (was_launched() || !computes(command)) return;
  const std::size_t gpus = usable_gpus().size();
  if (gpus < 2) return;
  for (std::size_t index = 1; index < words.size(); ++index) {
    ::setenv(argument_variable(index).c_str(), as_seen_from_a_rank(words[index]).c_str(), 1);
  }
  // Open MPI 4 will not start without a remote shell, although one host never calls it.
  ::setenv("OMPI_MCA_plm_rsh_agent", "/bin/false", 1);
  const std::string ranks = std::to_string(gpus);
  const std::string hosts = "localhost:" + ranks;  // not the other nodes of an allocation
  const std::string program = std::filesystem::read_symlink("/proc/self/exe");
  ::execlp("mpirun", "mpirun", "--allow-run-as-root", "--oversubscribe", "--quiet", "--bind-to",
           "none", "--host", hosts.c_str(), "-np", ranks.c_str(), program.c_str(), nullptr);
  warn("using one of {} GPUs, since mpirun cannot be started: {}", gpus, last_error());
}

}  // namespace spillway
