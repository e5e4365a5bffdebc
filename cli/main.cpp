#include <malloc.h>

#include "base/log.h"
#include "base/types.h"
#include "cli/commands.h"
#include "cli/gpu_ranks.h"
#include "cli/output.h"
#include "runtime/drain.h"

namespace spillway {
namespace {

// Left alone, glibc keeps what each thread has freed, and the process outgrows its budget.
void return_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, mib);
  mallopt(M_TRIM_THRESHOLD, 4 * mib);
  mallopt(M_ARENA_MAX, 2);
}

ExitStatus execute(const PrintText& request, Transport& transport) {
  if (transport.rank() == 0) print_result(request.text);
  return ExitStatus::done;
}

int run_rank(const std::vector<const char*>& words) {
  const std::unique_ptr<Transport> transport = connect_ranks();
  ExitStatus status = ExitStatus::failed;
  const auto failure = transport->leave(failure_of([&] {
    const Command command = parse_command_line(static_cast<int>(words.size()), words.data());
    restart_for_gpus(command, words);
    status = std::visit([&](const auto& options) { return execute(options, *transport); }, command);
  }));
  return failure ? failure->exit_status() : static_cast<int>(status);
}

}  // namespace
}  // namespace spillway

int main(int count, char** words) {
  using namespace spillway;
  listen_for_drain();
  return_freed_memory();
  set_cuda_defaults();
  int status = 0;
  const auto failure = failure_of([&] { status = run_rank(command_line(count, words)); });
  if (!failure) return status;
  log_line(LogLevel::error, failure->reason);
  return failure->exit_status();
}
