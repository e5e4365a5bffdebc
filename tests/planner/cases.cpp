#include "cases.h"

#include <cmath>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "program/lowering.h"

namespace spillway {
namespace {

Model t5(int encoder_layers, int decoder_layers, int width, int vocabulary) {
  return describe_config(fmt::format(
      R"({{"model_type": "t5", "num_layers": {}, "num_decoder_layers": {}, "d_model": {},
          "d_ff": {}, "d_kv": 32, "num_heads": 4, "vocab_size": {}}})",
      encoder_layers, decoder_layers, width, 3 * width + 5, vocabulary));
}

Model opt(int layers, int width, int vocabulary) {
  return describe_config(fmt::format(
      R"({{"model_type": "opt", "num_hidden_layers": {}, "hidden_size": {}, "ffn_dim": {},
          "word_embed_proj_dim": {}, "num_attention_heads": 16, "vocab_size": {},
          "do_layer_norm_before": false}})",
      layers, width, 4 * width, width / 2, vocabulary));
}

bool is_small(const Weight& weight) { return weight.use == Weight::Use::small; }

void check_stages(const Plan& plan, const Pipeline& pipeline, const Model& model,
                  std::map<WeightId, Rank>& owners, std::vector<std::string>& faults) {
  int next = 0;
  for (const auto& [rank, first, end] : pipeline.stages) {
    if (first != next || end <= first) faults.emplace_back("stages skip or repeat blocks");
    if (first < model.encoder_blocks && end > model.encoder_blocks) {
      faults.emplace_back("a stage spans encoder and decoder");
    }
    const RankPlan& held = plan.ranks[rank];
    for (next = first; next < end; ++next) {
      for (const WeightId id : weights_of(model, model.blocks[next])) {
        const Weight& weight = model.weights[id];
        const Tier tier = held.tiers[id];
        const auto fault = [&](const char* what) { faults.push_back(weight.names[0] + what); };
        if (tier == Tier::absent || (tier == Tier::gpu && held.gpu < 0)) fault(" is not placed");
        if (is_small(weight) && tier != held.device_tier()) fault(" is off its device");
        if (!is_small(weight) && owners.emplace(id, rank).first->second != rank) fault(" is split");
        if (weight.use == Weight::Use::matrix && tier != held.device_tier() &&
            (held.ring_pages < 2 || held.page_bytes < min_page_bytes(weight, plan.precision()))) {
          fault(" does not fit the ring buffer");
        }
      }
    }
  }
  if (next != std::ssize(model.blocks)) faults.emplace_back("stages stop early");
}

void check_rules(const Plan& plan, const Model& model, const PlanRules& rules,
                 const std::map<WeightId, Rank>& owners, std::vector<std::string>& faults) {
  const auto& classes =
      rules.no_split.empty() && rules.places.empty() ? model.layer_classes : rules.no_split;
  std::map<std::string, std::pair<Rank, Tier>> module_places;
  for (const auto& [id, rank] : owners) {
    const Tier tier = plan.ranks[rank].tiers[id];
    if (!rules.places.empty() && (rules.places[id].rank.value_or(rank) != rank ||
                                  rules.places[id].tier.value_or(tier) != tier)) {
      faults.push_back(model.weights[id].names[0] + " is not where the map wants it");
    }
    for (std::string name : model.weights[id].names) {
      while (!(name = parent_module(name)).empty()) {
        if (std::ranges::count(classes, model.modules.at(name)) == 0) continue;
        const std::pair place(rank, tier);
        if (module_places.emplace(name, place).first->second != place)
          faults.push_back(name + " is split");
      }
    }
  }
}

}  // namespace

Model llama(int layers, int width, int vocabulary, bool tied) {
  return describe_config(fmt::format(
      R"({{"model_type": "llama", "num_hidden_layers": {}, "hidden_size": {},
          "intermediate_size": {}, "num_attention_heads": 8, "num_key_value_heads": 2,
          "vocab_size": {}, "tie_word_embeddings": {}}})",
      layers, width, 3 * width, vocabulary, tied));
}

Model m2m100(int layers, int width, int vocabulary) {
  return describe_config(fmt::format(
      R"({{"model_type": "m2m_100", "encoder_layers": {0}, "decoder_layers": {0}, "d_model": {1},
          "encoder_ffn_dim": {2}, "decoder_ffn_dim": {2}, "vocab_size": {3}}})",
      layers, width, 4 * width, vocabulary));
}

Model opt_350m() { return opt(24, 1024, 50272); }

Model llama_405b() {
  return describe_config(
      R"({"model_type": "llama", "num_hidden_layers": 126, "hidden_size": 16384,
          "intermediate_size": 53248, "num_attention_heads": 128, "num_key_value_heads": 8,
          "vocab_size": 128256, "max_position_embeddings": 131072})");
}

Cluster cluster_of(const std::string& nodes_json) {
  return describe_cluster(parse_json("{\"nodes\": [" + nodes_json + "]}", "the test"));
}

Cluster cpu_nodes(const std::vector<Bytes>& memories, Bytes disk) {
  Json nodes = Json::array();
  for (const Bytes memory : memories)
    nodes.push_back({{"cpu", memory}, {"disk", disk}, {"cores", 2}});
  return describe_cluster({{"nodes", nodes}});
}

Bytes model_bytes(const Model& model, Precision type) {
  Bytes bytes = 0;
  for (const Weight& weight : model.weights) bytes += resident_bytes(weight, type);
  return bytes;
}

Bytes bytes_on(const Plan& plan, const Model& model, Tier tier, std::optional<Rank> rank) {
  Bytes bytes = 0;
  for (Rank other = 0; other < std::ssize(plan.ranks); ++other) {
    for (std::size_t id = 0; id < model.weights.size() && other == rank.value_or(other); ++id) {
      if (plan.ranks[other].tiers[id] == tier) bytes += model.weights[id].bytes(plan.precision());
    }
  }
  return bytes;
}

int layers_on(const Plan& plan, const Model& model, Rank rank) {
  std::set<int> layers;
  for (const Stage& stage : plan.pipelines[0].stages) {
    for (int block = stage.first_block; block < stage.end_block && stage.rank == rank; ++block) {
      layers.insert(model.blocks[block].layer);
    }
  }
  layers.erase(-1);
  return static_cast<int>(layers.size());
}

Memory held_bytes(const Model& model, const Plan& plan, Rank rank) {
  const auto pipeline = std::ranges::find_if(plan.pipelines, [&](const Pipeline& candidate) {
    return std::ranges::count(candidate.stages, rank, &Stage::rank) > 0;
  });
  if (pipeline == plan.pipelines.end()) return {};
  const RankPlan& held = plan.ranks[rank];
  const Tier own = held.device_tier();
  Memory memory;
  bool pages_a_matrix = false;
  for (std::size_t id = 0; id < model.weights.size(); ++id) {
    const Weight& weight = model.weights[id];
    const Tier tier = held.tiers[id];
    if (tier == Tier::absent) continue;
    memory[tier] +=
        tier == own ? resident_bytes(weight, plan.precision()) : weight.bytes(plan.precision());
    pages_a_matrix = pages_a_matrix || (tier == Tier::disk && weight.use == Weight::Use::matrix);
  }
  for (const WeightId id : held.self_draft_weights) {
    memory[own] += resident_bytes(model.weights[id], self_draft_precision(plan.precision()));
  }
  memory[own] += held.page_bytes * held.ring_pages;
  if (own == Tier::gpu && pages_a_matrix) memory.cpu += held.page_bytes * held.ring_pages;

  MemoryLayout layout;
  std::map<int, Bytes> kv_caches;
  std::set<Rank> ranks;
  for (const Stage& stage : pipeline->stages) {
    ranks.insert(stage.rank);
    for (int index = stage.first_block; index < stage.end_block && stage.rank == rank; ++index) {
      const Block& block = model.blocks[index];
      layout.include({resources_of(lower(model, block)), plan.type});
      const auto* attention = std::get_if<Attention>(&block.operation);
      if (!attention || index < model.encoder_blocks) continue;
      const Bytes slots = attention->window > 0 ? pipeline->window_slots() : pipeline->cache_slots;
      kv_caches[block.layer] =
          slots * 2 * attention->kv_heads * attention->head_size * size_of(plan.type);
    }
  }
  for (const auto& [layer, bytes] : kv_caches) memory[own] += bytes;
  memory[own] += layout.workspace_bytes(*pipeline, plan.precision());
  memory.cpu += host_overhead_bytes(model, *pipeline, static_cast<int>(ranks.size()), held.threads);
  if (own != Tier::gpu) return memory;
  if (pipeline->stages.size() > 1) {
    memory.gpu +=
        layout.columns(BufferId::residual) * 4 * pipeline->step_tokens * pipeline->steps_in_flight;
  }
  return memory;
}

Bytes coordinator_bytes(const Plan& plan) {
  Bytes bytes = 0;
  for (const Pipeline& pipeline : plan.pipelines) bytes += Bytes{80} * pipeline.cache_slots;
  return bytes;
}

std::vector<std::string> faults_of(const Plan& plan, const Model& model, const Cluster& cluster,
                                   const Workload& workload, const PlanRules& rules) {
  std::vector<std::string> faults;
  if (plan.pipelines.empty()) faults.emplace_back("there is no pipeline");
  std::map<Rank, const Pipeline*> pipelines;
  for (const Pipeline& pipeline : plan.pipelines) {
    std::map<WeightId, Rank> owners;
    check_stages(plan, pipeline, model, owners, faults);
    check_rules(plan, model, rules, owners, faults);
    for (const Stage& stage : pipeline.stages) {
      if (pipelines.emplace(stage.rank, &pipeline).first->second != &pipeline) {
        faults.emplace_back("a rank is in two pipelines");
      }
    }
    if (pipeline.cache_slots <
            workload.longest_prompt + workload.sequences * workload.longest_answer ||
        pipeline.step_tokens <= (model.has_encoder() ? workload.longest_prompt : 0) ||
        pipeline.logit_rows < 1 || pipeline.steps_in_flight < 1) {
      faults.emplace_back("the longest request cannot run");
    }
  }
  std::vector<Memory> nodes(cluster.nodes.size());
  nodes[cluster.ranks[0].node].cpu = coordinator_bytes(plan);
  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    const Memory held = held_bytes(model, plan, rank);
    Memory& node = nodes[cluster.ranks[rank].node];
    node = {held.gpu, node.cpu + held.cpu, node.disk + held.disk};
    for (const Tier tier : {Tier::gpu, Tier::cpu, Tier::disk}) {
      if (node[tier] <= cluster.budget(rank, tier)) continue;
      faults.push_back(fmt::format("rank {} exceeds its {} budget", rank, name_of(tier)));
    }
  }
  return faults;
}

Case random_case(std::mt19937& random, int max_layers, int max_ranks) {
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random() % (high - low + 1));
  };
  const auto around = [&](double low, double high) {
    return low * std::pow(high / low, random() / 0x1p32);
  };
  const int width = 64 * static_cast<int>(around(2, 64));
  const int vocabulary = static_cast<int>(around(300, 200'000));
  const int layers = between(1, max_layers);
  const int half = (layers + 1) / 2;
  Case drawn;
  switch (between(0, 3)) {
    case 0:
      drawn.model = llama(layers, width, vocabulary, between(0, 1) == 1);
      break;
    case 1:
      drawn.model = m2m100(half, width, vocabulary);
      break;
    case 2:
      drawn.model = t5(half, between(1, half), width, vocabulary);
      break;
    default:
      drawn.model = opt(layers, width, vocabulary);
  }
  drawn.rules.precision = between(0, 1) == 1 ? DType::bfloat16 : DType::float32;

  if (between(0, 3) == 0)
    drawn.rules.precision.quantization = static_cast<Quantization>(between(1, 2));

  const int ranks = between(1, max_ranks);
  const double share = 1.0 * model_bytes(drawn.model, drawn.rules.precision) / ranks;
  const bool gpus = between(0, 1) == 1;
  Cluster& cluster = drawn.cluster;
  cluster.network = {around(1e8, 2e10), around(1e-5, 1e-3)};
  for (int on_node = 0; cluster.size() < ranks; ++on_node) {
    if (cluster.nodes.empty() || between(0, 2) > 0) {
      const Bytes disks[] = {0, static_cast<Bytes>(share * around(0.1, 2)), 1000 * gib, 1000 * gib};
      cluster.nodes.push_back({.name = fmt::format("n{}", cluster.nodes.size()),
                               .host = static_cast<int>(cluster.nodes.size()),
                               .cpu = static_cast<Bytes>(share * around(0.15, 6)),
                               .disk = disks[between(0, 3)],
                               .disk_speed = around(3e8, 6e9)});
      on_node = 0;
    }
    const double speed = around(1, 4) * (gpus ? 50 : 1);
    cluster.ranks.push_back({.node = static_cast<int>(cluster.nodes.size()) - 1,
                             .gpu = gpus ? on_node : -1,
                             .gpu_memory = gpus ? static_cast<Bytes>(share * around(0.15, 6)) : 0,
                             .flops = speed * 5e11,
                             .memory_speed = speed * around(1e10, 3e10),
                             .upload_speed = around(5e9, 4e10)});
  }

  Workload& workload = drawn.workload;
  workload.requests = between(0, 2) == 0 ? 1 : static_cast<int>(around(2, 2000));
  workload.sequences = between(0, 2) == 0 ? between(2, 5) : 1;
  workload.prompt_tokens = static_cast<int>(around(4, 200));
  workload.answer_tokens = static_cast<int>(around(2, 200));
  workload.longest_prompt = workload.prompt_tokens + between(0, 50);
  workload.longest_answer = workload.answer_tokens + between(0, 50);
  return drawn;
}

int case_count(int usual) {
  const char* scale = std::getenv("SPILLWAY_TEST_SCALE");
  return usual * (scale ? std::stoi(scale) : 1);
}

}  // namespace spillway
