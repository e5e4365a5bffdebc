#include "planner/budget.h"

#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <ranges>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/size.h"

namespace spillway {
namespace {

void add_entry(Budget& budget, const std::string& entry) {
  const std::size_t equals = entry.find('=');
  if (equals == std::string::npos) {
    refuse("--max-memory: '{}' names no tier; write it like cpu=8GiB,disk=100GB", entry);
  }
  const std::string key = boost::trim_copy(entry.substr(0, equals));
  const Bytes bytes = parse_size(boost::trim_copy(entry.substr(equals + 1)));
  const auto set = [&](std::optional<Bytes>& tier) { return !std::exchange(tier, bytes); };
  bool is_new = false;
  if (key == "gpu") {
    is_new = set(budget.gpu);
  } else if (key == "cpu") {
    is_new = set(budget.cpu);
  } else if (key == "disk") {
    is_new = set(budget.disk);
  } else if (const auto number = parse_gpu_number(key)) {
    is_new = budget.numbered_gpus.emplace(*number, bytes).second;
  } else {
    refuse("--max-memory: '{}' is not gpu, cpu, disk or the number of a GPU", key);
  }
  if (!is_new) refuse("--max-memory gives a budget for '{}' twice", key);
}

}  // namespace

Budget parse_budget(std::string_view text) {
  Budget budget;
  for (const auto entry : std::views::split(text, ',')) {
    add_entry(budget, std::string(entry.begin(), entry.end()));
  }
  return budget;
}

void apply_budget(const Budget& budget, Cluster& cluster) {
  for (Node& node : cluster.nodes) {
    node.cpu = budget.cpu.value_or(node.cpu);
    node.disk = budget.disk.value_or(node.disk);
    if (budget.cpu) node.cpu_source = "--max-memory";
  }
  for (RankDevice& device : cluster.ranks) {
    if (device.is_gpu()) device.gpu_memory = budget.gpu.value_or(device.gpu_memory);
  }
  for (const auto& [number, bytes] : budget.numbered_gpus) {
    cluster.ranks[rank_of_gpu(cluster, number)].gpu_memory = bytes;
  }
}

std::optional<int> parse_gpu_number(std::string_view text) {
  if (text.starts_with("cuda:")) text.remove_prefix(5);
  int number = 0;
  const auto [rest, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc{} || rest != text.end() || number < 0) return std::nullopt;
  return number;
}

Rank rank_of_gpu(const Cluster& cluster, int number) {
  const std::vector<Rank> gpus = cluster.gpu_ranks();
  if (gpus.empty()) refuse("there is no GPU {}: every rank computes on its CPU", number);
  if (number >= std::ssize(gpus)) {
    refuse("there is no GPU {}: the last is GPU {}", number, gpus.size() - 1);
  }
  return gpus[number];
}

}  // namespace spillway
