#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "planner/report/phrases.h"
#include "planner/report/plan_fields.h"
#include "planner/report/report.h"
#include "program/lowering.h"
#include "program/memory_layout.h"

namespace spillway {
namespace {

std::int64_t read_number(const Json& object, const PlanField& field) {
  const Json& value = object.at(field.key);
  if (!value.is_number_integer() || value < field.min || value > field.max) {
    refuse("the saved plan has \"{}\": {}, outside {} to {}", field.key, value.dump(), field.min,
           field.max);
  }
  return value;
}

auto reading_from(const Json& object) {
  return [&object](auto& value, const PlanField& field) {
    if (!field.optional || object.contains(field.key)) value = read_number(object, field);
  };
}

void check_version(const Json& saved) {
  const auto has_text = [&](const char* key) {
    return saved.contains(key) && saved[key].is_string();
  };
  if (!saved.contains("version") || !has_text("dtype") || !has_text("quantize")) {
    refuse("--plan needs what `spillway plan --json` prints");
  }
  if (saved["version"] != plan_version) {
    refuse("the saved plan has version {}, and this Spillway reads version {}",
           saved["version"].dump(), plan_version);
  }
}

void check_ranks(const Json& ranks, const Cluster& cluster) {
  if (std::ssize(ranks) != cluster.size()) {
    refuse("the saved plan is for another cluster: it has {}, and this one has {}",
           count_of(std::ssize(ranks), "rank"), cluster.size());
  }
  for (Rank rank = 0; rank < cluster.size(); ++rank) {
    const RankDevice& device = cluster.ranks[rank];
    if (ranks.at(rank).at("gpu") != (device.is_gpu() ? Json(device.gpu) : Json())) {
      refuse("the saved plan is for another cluster: rank {} has a different device", rank);
    }
    if (ranks.at(rank).at("host") != cluster.node_of(rank).host) {
      refuse("the saved plan is for another cluster: rank {} shares a host with other ranks", rank);
    }
  }
}

// Checks all that the workers take for granted, since people edit plans.
class PlanReader {
 public:
  PlanReader(const Model& model, const Cluster& cluster) : model_(model), cluster_(cluster) {
    for (WeightId id = 0; id < std::ssize(model.weights); ++id) {
      for (const std::string& name : model.weights[id].names) ids_[name] = id;
    }
  }

  Plan read(const Json& saved) && {
    const Precision precision = saved_plan_precision(saved);
    plan_.type = precision.type;
    plan_.quantization = precision.quantization;
    plan_.speculate = saved.at("speculate");
    for (const Json& pipeline : saved.at("pipelines")) read_pipeline(pipeline);
    for (const Json& rank : saved.at("ranks")) read_rank(rank);
    for (const Json& stage : saved.at("stages")) read_stage(stage);
    const auto is_whole = [&](const Pipeline& pipeline) {
      return !pipeline.stages.empty() &&
             pipeline.stages.back().end_block == std::ssize(model_.blocks);
    };
    if (plan_.pipelines.empty() || !std::ranges::all_of(plan_.pipelines, is_whole)) {
      refuse("the saved plan's stages do not cover the model");
    }
    for (Rank rank = 0; rank < cluster_.size(); ++rank) {
      read_offloaded(saved["ranks"][rank], rank);
      read_self_draft_weights(saved["ranks"][rank], plan_.ranks[rank]);
    }
    give_up_spare_kv_cache();
    return std::move(plan_);
  }

 private:
  // The KV cache took whatever memory was free on the day that the plan was made.
  void give_up_spare_kv_cache() {
    const int saved = plan_.pipelines.front().cache_slots;
    const bool fits = shrink_caches_to_fit(plan_, needed_slots_, model_, cluster_);
    if (const int left = plan_.pipelines.front().cache_slots; fits && left < saved) {
      note("the saved plan's KV cache shrinks from {} to {} tokens to fit the budget", saved, left);
    }
  }

  void read_pipeline(const Json& saved) {
    Pipeline& pipeline = plan_.pipelines.emplace_back();
    visit_pipeline_fields(pipeline, reading_from(saved));
    if (pipeline.usual_step_tokens == 0) pipeline.usual_step_tokens = pipeline.step_tokens;
    if (model_.window == 0) pipeline.max_window_slots = Pipeline().max_window_slots;
    int needed = pipeline.cache_slots;
    reading_from(saved)(needed, {.key = "needed_cache_slots", .optional = true});
    needed_slots_.push_back(std::min(needed, pipeline.cache_slots));
  }

  void read_rank(const Json& saved) {
    const RankDevice& device = cluster_.ranks[plan_.ranks.size()];
    RankPlan& rank = plan_.ranks.emplace_back();
    rank.gpu = device.gpu;
    visit_rank_fields(rank, reading_from(saved));
    rank.threads = std::min(rank.threads, device.max_threads);
    rank.tiers.resize(model_.weights.size(), Tier::absent);
  }

  void read_stage(const Json& saved) {
    const int index = read_number(saved, {"pipeline", 0, std::ssize(plan_.pipelines) - 1});
    std::vector<Stage>& stages = plan_.pipelines[index].stages;
    const int next = stages.empty() ? 0 : stages.back().end_block;
    Stage& stage = stages.emplace_back();
    stage.rank = read_number(saved, {"rank", 0, cluster_.size() - 1});
    stage.first_block = read_number(saved, {"first_block", next, next});
    const std::int64_t section_end =
        next < model_.encoder_blocks ? model_.encoder_blocks : std::ssize(model_.blocks);
    stage.end_block = read_number(saved, {"end_block", next + 1, section_end});
    if (pipeline_of_rank_.try_emplace(stage.rank, index).first->second != index) {
      refuse("the saved plan has rank {} in two pipelines", stage.rank);
    }
    RankPlan& rank = plan_.ranks[stage.rank];
    for (int block = stage.first_block; block < stage.end_block; ++block) {
      for (const WeightId id : weights_of(model_, model_.blocks[block])) {
        rank.tiers[id] = rank.device_tier();
        if (model_.weights[id].use != Weight::Use::small &&
            owners_.try_emplace({index, id}, stage.rank).first->second != stage.rank) {
          refuse("the saved plan uses {} on two ranks", model_.weights[id].names[0]);
        }
      }
    }
  }

  void read_offloaded(const Json& saved, Rank number) {
    RankPlan& rank = plan_.ranks[number];
    for (const Tier tier : {Tier::cpu, Tier::disk}) {
      for (const std::string name : saved.at("offloaded").value(name_of(tier), Json::array())) {
        const auto id = ids_.find(name);
        if (id == ids_.end() || rank.tiers[id->second] == Tier::absent ||
            model_.weights[id->second].use == Weight::Use::small) {
          refuse("the saved plan offloads {}, which rank {} cannot offload", name, number);
        }
        rank.tiers[id->second] = tier;
        const Weight& weight = model_.weights[id->second];
        if (weight.use == Weight::Use::matrix && lacks_ring(rank, id->second)) {
          refuse("the saved plan's ring buffer on rank {} is too small for {}", number, name);
        }
      }
    }
  }

  void read_self_draft_weights(const Json& saved, RankPlan& rank) {
    for (const std::string name : saved.at("stand_ins")) {
      const auto id = ids_.find(name);
      if (id == ids_.end() || model_.weights[id->second].use != Weight::Use::matrix ||
          rank.tiers[id->second] == Tier::absent || rank.tiers[id->second] == rank.device_tier()) {
        refuse("the saved plan has a 4-bit copy of {}, which its rank does not page", name);
      }
      rank.self_draft_weights.push_back(id->second);
    }
  }

  bool lacks_ring(const RankPlan& rank, WeightId id) const {
    return rank.ring_pages < 2 || rank.page_bytes % disk_alignment != 0 ||
           rank.page_bytes < min_page_bytes(model_.weights[id], plan_.precision());
  }

  const Model& model_;
  const Cluster& cluster_;
  Plan plan_;
  std::vector<int> needed_slots_;  // by pipeline
  std::map<std::string, WeightId> ids_;
  std::map<Rank, int> pipeline_of_rank_;
  std::map<std::pair<int, WeightId>, Rank> owners_;
};

}  // namespace

Precision saved_plan_precision(const Json& saved) {
  check_version(saved);
  return {parse_dtype(saved["dtype"].get<std::string>()),
          parse_quantization(saved["quantize"].get<std::string>())};
}

Plan read_saved_plan(const Json& saved, const Model& model, const Cluster& cluster) {
  try {
    check_version(saved);
    if (saved.at("shape_fingerprint") != model.shape_fingerprint) {
      refuse("the saved plan is for another model, {}", saved.at("model").dump());
    }
    check_ranks(saved.at("ranks"), cluster);
    return PlanReader(model, cluster).read(saved);
  } catch (const Json::exception& error) {
    refuse("--plan needs what `spillway plan --json` prints: {}", error.what());
  }
}

}  // namespace spillway
