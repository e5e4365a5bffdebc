#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/types.h"

// What the kernel and the job scheduler allow this process. `root` holds proc/ and sys/.
namespace spillway {

struct MemoryLimit {
  std::string source;    // the same for all the processes of a host that share the limit
  Bytes room = 0;        // still free, counting file cache as free
  bool enforced = true;  // a process that exceeds it is killed

  void serialize(auto& archive) { archive(source, room, enforced); }
};

// The host's available memory, every cgroup limit above the process, and Slurm's.
std::vector<MemoryLimit> memory_limits(const std::filesystem::path& root = "/");

// The tightest cgroup CPU quota above the process, in cores, rounded up.
std::optional<int> core_quota(const std::filesystem::path& root = "/");

}  // namespace spillway
