#include "runtime/placement.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/size.h"
#include "model/hub.h"
#include "planner/budget.h"
#include "planner/report/advice.h"
#include "planner/report/plan_fields.h"
#include "planner/request_capacity.h"
#include "runtime/probe_cluster.h"
#include "runtime/sharing.h"

namespace spillway {

void serialize(auto& archive, Stage& stage) {
  archive(stage.rank, stage.first_block, stage.end_block);
}

void serialize(auto& archive, Pipeline& pipeline) {
  archive(pipeline.stages);
  visit_pipeline_fields(pipeline, [&](auto& value, const PlanField&) { archive(value); });
}

void serialize(auto& archive, RankPlan& rank) {
  archive(rank.gpu, rank.tiers, rank.self_draft_weights);
  visit_rank_fields(rank, [&](auto& value, const PlanField&) { archive(value); });
}

void serialize(auto& archive, Plan& plan) {
  archive(plan.type, plan.pipelines, plan.ranks, plan.quantization, plan.speculate);
}

void serialize(auto& archive, Precision& precision) {
  archive(precision.type, precision.quantization);
}

namespace {

namespace fs = std::filesystem;

bool holds_weights(const fs::path& folder) {
  return std::ranges::any_of(fs::directory_iterator(folder), [](const fs::directory_entry& entry) {
    const std::string name = entry.path().filename();
    return name.ends_with(".safetensors") ||
           (name.starts_with("pytorch_model") && name.ends_with(".bin"));
  });
}

Model model_to_run(const std::string& name) { return load_model(locate_model(name)); }

int balanced_rows(const Cluster& cluster, Precision precision) {
  double rows = 8;
  for (const RankDevice& device : cluster.ranks)
    rows = std::max(rows, device.balanced_rows(precision));
  return static_cast<int>(std::min(rows, 1024.0));
}

using ModelOpener = Model (*)(const std::string& name);

Report fresh_report(const Model& model, std::optional<DraftModel>& draft, Cluster cluster,
                    Workload workload, const PlanRules& rules) {
  const auto make = [&](const Cluster& machines, const Workload& work) {
    return draft ? make_plan_with_draft(model, *draft, machines, work, rules)
                 : make_plan(model, machines, work, rules);
  };
  Plan plan = plan_with_request_capacity(model, cluster, workload, make);
  return make_report(model, cluster, workload, std::move(plan));
}

// The user's options, with the files that they name read. Only rank 0 need have those.
class PlacementConfig {
 public:
  PlacementConfig(const PlacementOptions& options, ModelOpener open) : options_(options) {
    const std::string& map = options.device_map;
    if (!options.plan.empty()) {
      if (map != "auto" || !options.no_split.empty()) {
        refuse("--plan already places every weight; leave out --device-map and --no-split");
      }
      saved_plan_ = read_json(options.plan);
    }
    if (!options.draft.empty()) open_draft(open);
    if (map == "auto" || named_map(map)) return;
    if (!fs::exists(map)) {
      refuse("--device-map '{}' is neither a file nor auto, balanced, balanced_low_0 or sequential",
             map);
    }
    device_map_ = read_json(map);
  }

  Precision precision(const Model& model, bool bfloat16_is_fast) const {
    Precision usual = bfloat16_is_fast ? DType::bfloat16 : model.stored_type;
    if (saved_plan_) usual = saved_plan_precision(*saved_plan_);
    Precision wanted = usual;
    if (options_.dtype != "auto") wanted.type = parse_dtype(options_.dtype);
    if (options_.quantize != "none") wanted.quantization = parse_quantization(options_.quantize);
    if (saved_plan_ && (wanted.type != usual.type || wanted.quantization != usual.quantization)) {
      refuse("the saved plan is for --dtype {} --quantize {}", name_of(usual.type),
             name_of(usual.quantization));
    }
    return wanted;
  }

  Explanation plan(const Model& model, const Cluster& cluster, const Workload& workload,
                   Precision precision) {
    PlanRules rules{.precision = precision,
                    .speculate = options_.speculate != "off",
                    .no_split = options_.no_split,
                    .rule = named_map(options_.device_map)};
    if (device_map_) rules.places = read_device_map(*device_map_, model, cluster);
    const auto replan = [&model, workload, draft = draft_](const Cluster& changed,
                                                           const PlanRules& next) {
      std::optional<DraftModel> its_own = draft;
      return fresh_report(model, its_own, changed, workload, next);
    };
    Report report = saved_plan_ ? saved_report(model, cluster, workload)
                                : fresh_report(model, draft_, cluster, workload, rules);
    report.plan.balanced_rows = balanced_rows(cluster, precision);
    report.plan.speculate = report.plan.speculate && rules.speculate;
    return {std::move(report),
            draft_phrase(),
            {.rules = std::move(rules),
             .replan = replan,
             .fixed_threads = options_.threads > 0,
             .saved_plan = saved_plan_.has_value()}};
  }

  std::optional<DraftModel> take_draft() { return std::move(draft_); }

 private:
  // Plans from 0.1.0 set nothing aside for the coordinator, and may fill their budgets without it.
  Plan open_saved_plan(const Model& model, Cluster& cluster, const Workload& workload) const {
    const auto read = [&](const Cluster& charged, const Workload& /*workload*/) {
      return read_saved_plan(*saved_plan_, model, charged);
    };
    try {
      return plan_with_request_memory(model, cluster, workload, read);
    } catch (const Refusal&) {
      if (saved_plan_->contains("request_memory")) throw;
    }
    const Bytes tokenizer = std::exchange(cluster.nodes[cluster.ranks.front().node].coordinator, 0);
    Plan plan = read_saved_plan(*saved_plan_, model, cluster);
    warn("this saved plan leaves no room for the tokenizer, which takes up to {} more; plan again",
         format_size(tokenizer));
    return plan;
  }

  Report saved_report(const Model& model, Cluster cluster, const Workload& workload) const {
    Plan plan = open_saved_plan(model, cluster, workload);
    return make_report(model, cluster, workload, std::move(plan));
  }

  std::string draft_phrase() const {
    if (!draft_) return {};
    return fmt::format("{} drafts in {} more on rank 0", draft_->model.name,
                       format_size(draft_bytes(*draft_)));
  }

  void open_draft(ModelOpener open) {
    if (saved_plan_ || options_.speculate == "off")
      refuse("--draft goes with neither --plan nor --speculate off");
    draft_ = {open(options_.draft)};
    draft_->model.name = options_.draft;
  }

  const PlacementOptions& options_;
  std::optional<Json> saved_plan_;
  std::optional<Json> device_map_;
  std::optional<DraftModel> draft_;
};

Bytes bytes_in_place(const Model& model, Precision precision) {
  Bytes bytes = 0;
  for (const Weight& weight : model.weights) {
    const bool looked_up = weight.use == Weight::Use::table;
    if (looked_up || pages_in_place(weight, precision)) bytes += weight.bytes(precision);
  }
  return bytes;
}

Bytes weight_bytes(const Model& model, Precision precision) {
  Bytes bytes = 0;
  for (const Weight& weight : model.weights) bytes += weight.bytes(precision);
  return bytes;
}

// Where paged weights would be read from. Nothing if the model is too small for the speed to
// matter, or if paging is forbidden.
fs::path disk_to_time(const Model& model, Precision precision, const ClusterProbe& probed,
                      Rank rank) {
  constexpr Bytes worth_timing = 64 * mib;
  if (weight_bytes(model, precision) < worth_timing || probed.cluster.node_of(rank).disk == 0)
    return {};
  const Weight& largest = *std::ranges::max_element(model.weights, {}, &Weight::count);
  const bool in_place =
      pages_in_place(largest, precision) && fs::file_size(largest.stored->file) >= worth_timing;
  return in_place ? largest.stored->file : probed.offload_folder;
}

// The ranks with their speeds and disk budgets in this precision.
Cluster measured_cluster(Transport& transport, const Model& model, ClusterProbe probed,
                         Precision precision) {
  // Weights that are paged straight from the checkpoint take no space in the offload folder.
  const Bytes in_place = bytes_in_place(model, precision);
  for (Rank rank = 0; rank < transport.size(); ++rank) {
    const RankFindings& found = probed.findings[rank];
    probed.cluster.nodes[probed.cluster.ranks[rank].node].disk =
        found.disk_budget.value_or(found.disk_room + in_place);
  }
  measure_ranks(transport, probed, precision,
                disk_to_time(model, precision, probed, transport.rank()), SpeedCache(),
                weight_bytes(model, precision));
  return std::move(probed.cluster);
}

struct Planned {
  std::optional<Explanation> explanation;
  fs::path offload_folder;
  std::optional<DraftModel> draft;
};

// Only `plan` waits for other precisions to be measured.
enum class Purpose { run, explain };

Planned plan_for_these_ranks(Transport& transport, const Model& model,
                             const PlacementOptions& options, const Workload& workload,
                             Purpose purpose) {
  ClusterProbe probed = probe_cluster(transport, options);
  std::optional<PlacementConfig> config;
  Precision precision;
  on_rank_0(transport, [&] {
    config.emplace(options, purpose == Purpose::run ? model_to_run : model_to_plan);
    precision = config->precision(model, probed.prefers_bfloat16());
  });
  precision = from_rank_0(transport, precision);
  Cluster cluster = measured_cluster(transport, model, probed, precision);
  measure_links(transport, cluster, SpeedCache());

  Planned planned{.offload_folder = probed.offload_folder};
  on_rank_0(transport, [&] {
    planned.explanation.emplace(config->plan(model, cluster, workload, precision));
    planned.draft = config->take_draft();
  });
  if (purpose == Purpose::run) return planned;
  for (const Precision other : smaller_precisions(precision)) {
    Cluster measured = measured_cluster(transport, model, probed, other);
    if (!planned.explanation) continue;
    measured.local = cluster.local;
    measured.network = cluster.network;
    if (measured.was_busy) planned.explanation->report.cluster.was_busy = true;
    planned.explanation->replanning.precisions.push_back({other, std::move(measured)});
  }
  return planned;
}

}  // namespace

Report Explanation::advised_report() const {
  Report advised = report;
  advised.advice = advise(report, replanning);
  return advised;
}

Model model_to_plan(const std::string& name) {
  const fs::path folder = locate_model(name, Fetch::config_only);
  Model model;
  try {
    model = holds_weights(folder) ? load_model(folder) : describe_model(folder);
  } catch (const Refusal&) {
    if (fs::is_directory(name)) throw;
    model = describe_model(folder);  // a download that has not finished
  }
  model.name = name;
  return model;
}

Placement place_model(Transport& transport, const Model& model, const PlacementOptions& options,
                      const Workload& workload) {
  auto [explanation, offload_folder, draft] =
      plan_for_these_ranks(transport, model, options, workload, Purpose::run);
  const Plan plan = from_rank_0(transport, explanation ? explanation->report.plan : Plan());
  if (!explanation) return {plan, offload_folder};
  const Report& report = explanation->report;
  const std::shared_future<Report> advised =
      std::async(std::launch::deferred, &Explanation::advised_report, *explanation);
  const auto shown = [&](std::string (*show)(const Report&)) {
    return std::async(std::launch::deferred, [show, advised] { return show(advised.get()); });
  };
  return {.plan = report.plan,
          .offload_folder = offload_folder,
          .summary = summary_line(report) + (draft ? "; " + explanation->draft : ""),
          .json = shown(report_json),
          .picture = shown(report_picture),
          .predicted_requests_per_second = report.assessment.requests_per_second,
          .draft = std::move(draft)};
}

std::optional<Explanation> explain_placement(Transport& transport, const Model& model,
                                             const PlacementOptions& options,
                                             const Workload& workload, const fs::path& described) {
  if (described.empty())
    return plan_for_these_ranks(transport, model, options, workload, Purpose::explain).explanation;
  std::optional<Explanation> explanation;
  on_rank_0(transport, [&] {
    Cluster cluster = describe_cluster(read_json(described));
    apply_budget(parse_budget(options.max_memory), cluster);
    for (RankDevice& device : cluster.ranks) {
      if (options.threads > 0) device = device.with_threads(options.threads);
    }
    PlacementConfig config(options, model_to_plan);
    const Precision precision =
        config.precision(model, std::ssize(cluster.gpu_ranks()) == cluster.size());
    explanation.emplace(config.plan(model, cluster, workload, precision));
    for (const Precision other : smaller_precisions(precision)) {
      explanation->replanning.precisions.push_back({other, cluster});
    }
  });
  return explanation;
}

}  // namespace spillway
