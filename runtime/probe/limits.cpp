#include "runtime/probe/limits.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "base/size.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// cgroup v1 writes "no limit" as the largest multiple of a page.
constexpr Bytes unlimited = Bytes{1} << 60;

// Nothing for a missing file, and for "max".
std::optional<std::int64_t> first_number(const fs::path& file) {
  std::int64_t number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

// From a file of "name number" lines.
std::optional<std::int64_t> named_number(const fs::path& file, std::string_view name) {
  std::ifstream lines(file);
  for (std::string line; std::getline(lines, line);) {
    std::string key;
    std::int64_t number = 0;
    if (std::istringstream(line) >> key >> number && key == name) return number;
  }
  return std::nullopt;
}

bool lists(const std::string& commas, const std::string& item) {
  return ("," + commas + ",").find("," + item + ",") != std::string::npos;
}

// The process's cgroup in the v1 hierarchy of `controller` or, for "", in the v2 hierarchy.
std::optional<fs::path> own_cgroup(const fs::path& root, const std::string& controller) {
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    if (lists(controllers, controller)) return path;
  }
  return std::nullopt;
}

// The folders of the process's cgroups and of all their visible ancestors, in both versions.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream mounts(root / "proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // ID PARENT DEVICE ROOT MOUNT-POINT ... - TYPE SOURCE OPTIONS
    std::string skipped, mounted, mount_point, type, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> mounted >> mount_point;
    std::istringstream(line.substr(line.find(" - ") + 3)) >> type >> skipped >> options;
    if (type != "cgroup2" && !(type == "cgroup" && lists(options, controller))) continue;
    const auto own = own_cgroup(root, type == "cgroup2" ? "" : controller);
    if (!own) continue;

    // A container may see only part of the hierarchy, mounted as if it were the whole.
    folders.push_back(root / fs::path(mount_point).relative_path());
    for (const fs::path& part : own->lexically_relative(mounted)) {
      if (part == "." || part == "..") break;
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

std::optional<MemoryLimit> cgroup_limit(const fs::path& root, const fs::path& folder) {
  // In version 1 this is the only trace of a limit on an ancestor that a container cannot see.
  Bytes limit = std::min(
      unlimited,
      named_number(folder / "memory.stat", "hierarchical_memory_limit").value_or(unlimited));
  for (const char* file : {"memory.max", "memory.high", "memory.limit_in_bytes"}) {
    limit = std::min(limit, first_number(folder / file).value_or(unlimited));
  }
  if (limit == unlimited) return std::nullopt;
  const auto statistic = [&](const char* version_1, const char* version_2) {
    const fs::path file = folder / "memory.stat";
    return named_number(file, version_1).value_or(named_number(file, version_2).value_or(0));
  };
  const Bytes used = statistic("total_rss", "anon") + statistic("total_shmem", "shmem");
  return MemoryLimit{fmt::format("the {} limit of cgroup /{}", format_size(limit),
                                 folder.lexically_relative(root).string()),
                     std::max<Bytes>(0, limit - used)};
}

std::int64_t environment_number(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::strtoll(value, nullptr, 10) : 0;
}

}  // namespace

std::vector<MemoryLimit> memory_limits(const fs::path& root) {
  std::vector<MemoryLimit> limits;
  if (const auto available = named_number(root / "proc/meminfo", "MemAvailable:")) {
    limits.push_back({"the host's available memory", *available * kib, /*enforced=*/false});
  }
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    if (const auto limit = cgroup_limit(root, folder)) limits.push_back(*limit);
  }
  // Some sites enforce Slurm's limit by polling, with no cgroup.
  const Bytes slurm = mib * std::max(environment_number("SLURM_MEM_PER_NODE"),
                                     environment_number("SLURM_MEM_PER_CPU") *
                                         environment_number("SLURM_CPUS_ON_NODE"));
  if (slurm > 0) limits.push_back({fmt::format("the Slurm job's {}", format_size(slurm)), slurm});
  return limits;
}

std::optional<int> core_quota(const fs::path& root) {
  std::optional<int> min_cores;
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    std::int64_t quota = 0;
    std::int64_t period = 0;
    if (!(std::ifstream(folder / "cpu.max") >> quota >> period)) {
      quota = first_number(folder / "cpu.cfs_quota_us").value_or(0);
      period = first_number(folder / "cpu.cfs_period_us").value_or(0);
    }
    if (quota <= 0 || period <= 0) continue;
    const int cores = static_cast<int>(divide_up(quota, period));
    min_cores = std::min(cores, min_cores.value_or(cores));
  }
  return min_cores;
}

}  // namespace spillway
