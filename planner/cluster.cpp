#include "planner/cluster.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/error.h"
#include "base/size.h"
#include "base/suggest.h"

namespace spillway {
namespace {

constexpr int max_ranks = 16384;

// More cores than this read memory no faster.
int cores_reading_memory(int cores) { return std::min(cores, 16); }

// One object of a cluster file. A misspelt key would silently leave a default, so it is refused.
class Fields {
 public:
  Fields(const Json& object, std::string where, const std::vector<std::string>& known)
      : object_(object), where_(std::move(where)) {
    if (!object.is_object()) refuse("{} must be a JSON object", where_);
    for (const auto& [key, value] : object.items()) {
      if (std::ranges::count(known, key) == 0) {
        const std::string guess = did_you_mean(key, known);
        refuse("{} has the unknown key '{}'{}", where_, key,
               guess.empty() ? fmt::format("; its keys are {}", fmt::join(known, ", ")) : guess);
      }
    }
  }

  Bytes size(const Json& value) const {
    return parse_size(value.is_string() ? value.get<std::string>() : value.dump());
  }

  Bytes size(const char* key, std::optional<Bytes> fallback) const {
    if (object_.contains(key)) return size(object_[key]);
    if (!fallback) refuse("{} needs \"{}\", a size such as \"64GiB\"", where_, key);
    return *fallback;
  }

  double speed(const char* key, double fallback) const {
    const Bytes bytes = size(key, static_cast<Bytes>(fallback));
    if (bytes == 0) refuse("\"{}\" of {} must be above 0", key, where_);
    return static_cast<double>(bytes);
  }

  double number(const char* key, double fallback) const {
    if (!object_.contains(key)) return fallback;
    const Json& value = object_[key];
    if (!value.is_number() || value.get<double>() <= 0) {
      refuse("\"{}\" of {} must be a number above 0", key, where_);
    }
    return value.get<double>();
  }

  int count(const char* key, int fallback) const {
    const double value = number(key, fallback);
    if (value > max_ranks || value != static_cast<int>(value)) {
      refuse("\"{}\" of {} must be a whole number up to {}", key, where_, max_ranks);
    }
    return static_cast<int>(value);
  }

  Json list(const char* key) const {
    Json value = object_.value(key, Json::array());
    if (!value.is_array()) refuse("\"{}\" of {} must be a list", key, where_);
    return value;
  }

 private:
  const Json& object_;
  std::string where_;
};

std::vector<RankDevice> describe_devices(const Fields& node, int cores) {
  std::vector<RankDevice> devices;
  for (const Json& memory : node.list("gpus")) {
    devices.push_back({.gpu = static_cast<int>(devices.size()),
                       .gpu_memory = node.size(memory),
                       .flops = node.number("gpu_tflops", 200) * 1e12,
                       .memory_speed = node.speed("gpu_memory_speed", 1.4e12),
                       .upload_speed = node.speed("upload_speed", 20e9)});
  }
  if (!devices.empty()) return devices;
  return {{.threads = cores,
           .max_threads = cores,
           .flops = node.number("cpu_tflops", 0.1 * cores) * 1e12,
           .memory_speed = node.speed("cpu_memory_speed", cores_reading_memory(cores) * 8e9)}};
}

void add_nodes(Cluster& cluster, const Json& entry, int number) {
  const Fields fields(entry, fmt::format("node {} of the cluster file", number),
                      {"name", "count", "gpus", "cpu", "disk", "cores", "disk_speed", "cpu_tflops",
                       "cpu_memory_speed", "gpu_tflops", "gpu_memory_speed", "upload_speed"});
  const Json name = entry.value("name", Json(fmt::format("node{}", number)));
  const int count = fields.count("count", 1);
  Node node{.cpu = fields.size("cpu", std::nullopt),
            .disk = fields.size("disk", 0),
            .cpu_source = "the cluster file",
            .cores = fields.count("cores", 16),
            .disk_speed = fields.speed("disk_speed", Node().disk_speed),
            .fixed_flops = entry.contains("cpu_tflops"),
            .fixed_memory_speed = entry.contains("cpu_memory_speed")};
  const std::vector<RankDevice> devices = describe_devices(fields, node.cores);
  for (int copy = 0; copy < count; ++copy) {
    node.name = name.is_string() ? name.get<std::string>() : name.dump();
    if (count > 1) node.name += fmt::format("-{}", copy);
    node.host = static_cast<int>(cluster.nodes.size());
    cluster.nodes.push_back(node);
    for (const RankDevice& device : devices) cluster.ranks.emplace_back(device).node = node.host;
    if (cluster.size() > max_ranks) refuse("the cluster file has more than {} ranks", max_ranks);
  }
}

}  // namespace

double RankDevice::balanced_rows(Precision precision) const {
  constexpr int numbers = 1024;
  return (precision.row_bytes(numbers) / memory_speed) / (2 * numbers / flops);
}

RankDevice RankDevice::with_threads(int count) const {
  // Cores taken over from another rank may sit on another socket.
  const double efficiency = count > threads ? 0.9 : 1;
  const double gain = is_gpu() ? 1 : 1 + efficiency * (count - threads) / threads;
  RankDevice device = *this;
  device.threads = device.max_threads = count;
  device.flops *= gain;
  device.memory_speed *= gain;
  return device;
}

Bytes Cluster::budget(Rank rank, Tier tier) const {
  if (tier == Tier::gpu) return ranks[rank].gpu_memory;
  return tier == Tier::cpu ? node_of(rank).cpu : node_of(rank).disk;
}

Bytes Cluster::device_memory() const {
  Bytes gpus = 0;
  for (const RankDevice& device : ranks) gpus += device.gpu_memory;
  if (gpus > 0) return gpus;
  Bytes hosts = 0;
  for (const Node& node : nodes) hosts += node.cpu;
  return hosts;
}

std::vector<Rank> Cluster::gpu_ranks() const {
  std::vector<Rank> found;
  for (Rank rank = 0; rank < size(); ++rank) {
    if (ranks[rank].is_gpu()) found.push_back(rank);
  }
  return found;
}

Cluster describe_cluster(const Json& description) {
  const Fields fields(description, "the cluster file",
                      {"version", "nodes", "network_speed", "network_latency", "local_speed"});
  if (const int version = fields.count("version", 1); version != 1) {
    refuse("the cluster file has version {}, and this Spillway reads version 1", version);
  }
  Cluster cluster;
  int number = 0;
  for (const Json& entry : fields.list("nodes")) add_nodes(cluster, entry, number++);
  if (cluster.nodes.empty()) refuse("the cluster file lists no \"nodes\"");
  cluster.network = {fields.speed("network_speed", cluster.network.speed),
                     fields.number("network_latency", cluster.network.latency)};
  cluster.local.speed = fields.speed("local_speed", cluster.local.speed);
  return cluster;
}

void double_cores(Cluster& cluster) {
  for (RankDevice& device : cluster.ranks) {
    if (device.is_gpu()) continue;
    const Node& node = cluster.nodes[device.node];
    device.threads *= 2;
    device.max_threads *= 2;
    if (!node.fixed_flops) device.flops *= 2;
    if (node.fixed_memory_speed) continue;
    device.memory_speed = device.memory_speed / cores_reading_memory(node.cores) *
                          cores_reading_memory(2 * node.cores);
  }
  for (Node& node : cluster.nodes) node.cores *= 2;
}

Cluster part_of(const Cluster& cluster, std::span<const Rank> ranks) {
  std::vector<int> on_node(cluster.nodes.size());
  std::vector<int> on_host(cluster.nodes.size());
  for (const RankDevice& device : cluster.ranks) {
    ++on_node[device.node];
    ++on_host[cluster.nodes[device.node].host];
  }
  std::map<int, int> taken_of_node;
  std::map<int, int> taken_of_host;
  for (const Rank rank : ranks) {
    ++taken_of_node[cluster.ranks[rank].node];
    ++taken_of_host[cluster.node_of(rank).host];
  }

  Cluster part{.local = cluster.local, .network = cluster.network};
  std::map<int, int> node_number;
  std::map<int, int> host_number;
  for (const auto& [index, taken] : taken_of_node) {
    const int number = node_number[index] = static_cast<int>(part.nodes.size());
    Node& node = part.nodes.emplace_back(cluster.nodes[index]);
    if (taken < on_node[index]) {
      node.cpu = node.cpu / on_node[index] * taken;
      node.coordinator = node.coordinator / on_node[index] * taken;
      node.disk = node.disk / on_node[index] * taken;
      node.cores = node.cores * taken / on_node[index];
    }
    node.disk_speed *= static_cast<double>(taken_of_host[node.host]) / on_host[node.host];
    node.host = host_number.try_emplace(node.host, number).first->second;
  }
  for (const Rank rank : ranks) {
    part.ranks.emplace_back(cluster.ranks[rank]).node = node_number[cluster.ranks[rank].node];
  }
  return part;
}

bool equivalent(const Cluster& one, const Cluster& other) {
  const auto resources = [](const Node& node) {
    return std::tuple(node.host, node.cpu - node.coordinator, node.disk, node.cores,
                      node.disk_speed);
  };
  const auto unnumbered = [](RankDevice device) {
    device.gpu = std::min(device.gpu, 0);
    return device;
  };
  return std::ranges::equal(one.nodes, other.nodes, {}, resources, resources) &&
         std::ranges::equal(one.ranks, other.ranks, {}, unnumbered, unnumbered);
}

const char* name_of(Tier tier) {
  constexpr const char* names[] = {"absent", "gpu", "cpu", "disk"};
  return names[static_cast<int>(tier)];
}

}  // namespace spillway
