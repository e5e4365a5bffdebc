#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "model/model.h"
#include "program/memory_layout.h"
#include "program/messages.h"
#include "program/plan.h"
#include "worker/step_layout.h"

namespace spillway {

// The stages that a rank has yet to run for the steps in flight, and their order.
class StageQueue {
 public:
  struct QueuedStep {
    QueuedStep(Step given, const SequenceTable& sequences, StepLayout::KvGroups groups)
        : step(std::move(given)), layout(step, sequences, groups) {}
    Step step;
    StepLayout layout;
    std::chrono::steady_clock::time_point announced = std::chrono::steady_clock::now();
  };
  struct StageRun {
    std::int64_t step = 0;
    int stage = 0;
    auto operator<=>(const StageRun&) const = default;
  };

  StageQueue(const Model& model, const Pipeline& pipeline, Rank rank, const KvBytes& kv);

  // A step and its activations may arrive in either order, since they come from different ranks.
  void add(Step&& step);
  void add(ActivationMessage message);

  bool empty() const { return stage_runs_.empty(); }
  // Every StageRun in its likely order: first those that can start now, oldest first.
  std::vector<StageRun> forecast() const;
  bool can_start(StageRun stage_run) const;

  const QueuedStep& work(StageRun stage_run) const { return steps_.at(stage_run.step); }
  ActivationMessage take_message(StageRun stage_run);
  void finish(StageRun stage_run);

  // The stages that a step without new sources visits here.
  const std::vector<int>& decoder_stages() const { return decoder_stages_; }

 private:
  SequenceTable sequences_;
  StepLayout::KvGroups kv_groups_;
  std::vector<int> encoder_stages_;
  std::vector<int> decoder_stages_;
  int first_decoder_stage_ = 0;
  std::map<std::int64_t, QueuedStep> steps_;
  std::set<StageRun> stage_runs_;
  std::map<StageRun, ActivationMessage> arrived_;
};

}  // namespace spillway
