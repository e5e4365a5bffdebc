#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "runtime/probe/allocation.h"
#include "runtime/probe/disk.h"
#include "runtime/probe/speed_cache.h"
#include "worker/weights/offload_folder.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// A folder that stands in for the root of a machine.
class Probe : public testing::Test {
 protected:
  Probe() {
    write("proc/meminfo", "MemTotal: 67108864 kB\nMemAvailable: 33554432 kB\n");
    for (const char* name : {"SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"}) ::unsetenv(name);
    ::setenv("XDG_CACHE_HOME", (root / "cache").c_str(), 1);
  }
  ~Probe() override { fs::remove_all(root); }

  void write(const fs::path& file, const std::string& text) const {
    fs::create_directories((root / file).parent_path());
    std::ofstream(root / file) << text;
  }

  MemoryLimit tightest() const {
    return std::ranges::min(memory_limits(root), {}, &MemoryLimit::room);
  }

  const fs::path root =
      fs::path(testing::TempDir()) / ("spillway-probe-" + std::to_string(::getpid()));
};

TEST_F(Probe, FindsAVersion2LimitOnAParentAndTakesOffWhatIsUsed) {
  write("proc/self/cgroup", "0::/slurm/job_7/step_0/task_1\n");
  write("proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
  write("sys/fs/cgroup/slurm/memory.max", std::to_string(16 * gib));
  write("sys/fs/cgroup/slurm/job_7/memory.max", std::to_string(4 * gib));
  write("sys/fs/cgroup/slurm/job_7/memory.stat", "anon 1073741824\nfile 2147483648\nshmem 0\n");
  write("sys/fs/cgroup/slurm/job_7/cpu.max", "250000 100000\n");
  write("sys/fs/cgroup/slurm/job_7/step_0/task_1/memory.max", "max\n");
  write("sys/fs/cgroup/slurm/job_7/step_0/task_1/cpu.max", "max 100000\n");
  EXPECT_EQ(tightest().room, 3 * gib);
  EXPECT_EQ(tightest().source, "the 4.00 GiB limit of cgroup /sys/fs/cgroup/slurm/job_7");
  EXPECT_EQ(core_quota(root), 3);
}

TEST_F(Probe, FindsAVersion1LimitThatAContainerSeesAtItsRoot) {
  write("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a/inner\n0::/\n");
  write("proc/self/mountinfo",
        "1 2 0:1 /docker/a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n"
        "1 2 0:2 /docker/a /sys/fs/cgroup/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", std::to_string(2 * gib));
  write("sys/fs/cgroup/memory/inner/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  EXPECT_EQ(tightest().room, 2 * gib);
  EXPECT_EQ(core_quota(root), std::nullopt);
}

TEST_F(Probe, FindsAVersion1LimitOnAnAncestorThatAContainerCannotSee) {
  write("proc/self/cgroup", "4:memory:/ecs/task/container\n");
  write("proc/self/mountinfo",
        "1 2 0:1 /ecs/task/container /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  const std::string no_limit = "9223372036854771712";
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", no_limit);
  write("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit " + no_limit);
  EXPECT_EQ(memory_limits(root).size(), 1);
  write("sys/fs/cgroup/memory/memory.stat",
        "rss 0\nhierarchical_memory_limit 4294967296\ntotal_rss 1073741824\n");
  EXPECT_EQ(tightest().room, 3 * gib);
}

TEST_F(Probe, WithoutCgroupsTakesSlurmsWordOrTheHostsAvailableMemory) {
  EXPECT_EQ(tightest().room, 32 * gib);
  ::setenv("SLURM_MEM_PER_CPU", "1024", 1);
  ::setenv("SLURM_CPUS_ON_NODE", "6", 1);
  EXPECT_EQ(tightest().room, 6 * gib);
  EXPECT_THAT(tightest().source, HasSubstr("Slurm"));
}

TEST_F(Probe, MeasuresOnceUntilRefreshed) {
  double calls = 0;
  const auto measure = [&] { return SpeedCache::Measurement{{++calls}}; };
  EXPECT_EQ(SpeedCache().remember("a/b", 1, measure).numbers[0], 1);
  EXPECT_EQ(SpeedCache().remember("a/b", 1, measure).numbers[0], 1);
  EXPECT_EQ(SpeedCache(true).remember("a/b", 1, measure).numbers[0], 2);
  EXPECT_EQ(SpeedCache().remember("a/b", 1, measure).numbers[0], 2);
  const SpeedCache::Numbers of_a_processor{2, 3, 0};
  SpeedCache().keep("cpu", {of_a_processor});
  EXPECT_EQ(SpeedCache().find("cpu", 3), of_a_processor);
  SpeedCache().keep("cpu", {{2, 0, 0}});
  EXPECT_EQ(SpeedCache().find("cpu", 3), std::nullopt);
  ::setenv("XDG_CACHE_HOME", (root / "proc/meminfo").c_str(), 1);
  EXPECT_EQ(SpeedCache().remember("a/b", 1, measure).numbers[0], 3);
}

TEST_F(Probe, AMeasurementFromABusyMachineIsUsedButNotKept) {
  const auto measure = [] { return SpeedCache::Measurement{.numbers = {7}, .busy = true}; };
  EXPECT_EQ(SpeedCache().remember("cpu", 1, measure).numbers[0], 7);
  EXPECT_EQ(SpeedCache().find("cpu", 1), std::nullopt);
}

TEST_F(Probe, TimesADiskWithinTheMemoryThatItIsGiven) {
  write("weights", std::string(mib, 'w'));
  const Bytes read_size = disk_read_size(mib);
  EXPECT_LE(disk_readers * read_size, mib);
  EXPECT_GT(measure_disk(root / "weights", read_size).bytes_per_second, 0);
}

TEST_F(Probe, TheDefaultOffloadFolderIsPrivateAndNeverInMemory) {
  const fs::path in_memory = "/dev/shm" / root.filename();
  ::setenv("XDG_CACHE_HOME", in_memory.c_str(), 1);
  const fs::path folder = choose_offload_folder({});
  fs::remove_all(in_memory);
  EXPECT_THAT(folder.string(), testing::Not(HasSubstr("/dev/shm")));
  if (!folder.empty()) {
    EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  }
}

TEST_F(Probe, CountsEarlierCopiesAsRoomButNotOtherFiles) {
  // Sparse files, so large that other writers to this disk cannot blur the sum.
  constexpr Bytes size = 512 * gib;
  write("offload/ours/.spillway-offload", "");
  const Bytes before = available_offload_bytes(root / "offload");
  for (const char* file : {"ours/a", "ours/b", "theirs/a"}) {
    write(fs::path("offload") / file, "");
    fs::resize_file(root / "offload" / file, size);
  }
  EXPECT_NEAR(available_offload_bytes(root / "offload") - before, 2 * size, 0.25 * size);
}

RankFindings rank_on(const char* host, std::vector<MemoryLimit> limits,
                     std::vector<int> cores = {0, 1, 2, 3}) {
  return {.host = host, .limits = std::move(limits), .cores = std::move(cores)};
}

TEST(Allocation, RanksUnderOneLimitShareItAndTheirCores) {
  const RankFindings rank = rank_on("a", {{"host", 64 * gib}, {"job", 8 * gib}});
  const Cluster cluster =
      assemble_cluster(std::vector{rank, rank_on("b", {{"host", 64 * gib}}), rank});
  ASSERT_EQ(cluster.nodes.size(), 2);
  EXPECT_EQ(cluster.ranks[2].node, 0);
  EXPECT_EQ(cluster.nodes[0].cpu_source, "job");
  EXPECT_THAT(cluster.nodes[0].cpu,
              testing::AllOf(testing::Gt(6 * gib), testing::Le(8 * gib - 800 * mib)));
  EXPECT_EQ(cluster.ranks[0].threads, 2);
  EXPECT_EQ(cluster.ranks[1].threads, 4);
}

TEST(Allocation, RanksWithLimitsOfTheirOwnStayUnderTheParentsToo) {
  const Cluster cluster =
      assemble_cluster(std::vector{rank_on("a", {{"job", 8 * gib}, {"task 0", 6 * gib}}, {0}),
                                   rank_on("a", {{"job", 8 * gib}, {"task 1", 3 * gib}}, {1, 2})});
  ASSERT_EQ(cluster.nodes.size(), 2);
  EXPECT_LT(cluster.nodes[0].cpu + cluster.nodes[1].cpu, 8 * gib);
  EXPECT_LT(cluster.nodes[1].cpu, 3 * gib);
  EXPECT_EQ(cluster.nodes[1].host, 0);
  EXPECT_EQ(cluster.ranks[0].max_threads, 1);
  EXPECT_EQ(cluster.ranks[1].threads, 2);
}

TEST(Allocation, ABudgetGivesWayOnlyToWhatEnforcedLimitsLeaveTheWholeHost) {
  std::vector ranks{rank_on("a", {{"task 0", 4 * gib}}), rank_on("a", {{"task 1", 4 * gib}}),
                    rank_on("b", {{"job", 4 * gib}}), rank_on("b", {{"job", 4 * gib}}),
                    rank_on("c", {{"host", 4 * gib, /*enforced=*/false}})};
  for (RankFindings& rank : ranks) rank.cpu_budget = 6 * gib;
  EXPECT_TRUE(drop_unreachable_budgets(ranks));
  const Cluster cluster = assemble_cluster(ranks);
  EXPECT_EQ(cluster.node_of(0).cpu, 6 * gib);
  EXPECT_LT(cluster.node_of(2).cpu, 4 * gib);
  EXPECT_EQ(cluster.node_of(4).cpu, 6 * gib);
}

TEST(Allocation, ABudgetIsForTheNodeAndAQuotaLimitsThreads) {
  RankFindings rank = rank_on("a", {{"host", 64 * gib}});
  rank.cpu_budget = gib;
  rank.core_quota = 2;
  const Cluster cluster = assemble_cluster(std::vector{rank, rank});
  ASSERT_EQ(cluster.nodes.size(), 1);
  EXPECT_EQ(cluster.nodes[0].cpu, gib);
  EXPECT_EQ(cluster.ranks[0].threads, 1);
  EXPECT_EQ(cluster.ranks[0].max_threads, 2);
}

}  // namespace
}  // namespace spillway
