#include "worker/stage_queue.h"

#include <algorithm>

namespace spillway {

StageQueue::StageQueue(const Model& model, const Pipeline& pipeline, Rank rank, const KvBytes& kv)
    : sequences_(pipeline.cache_slots),
      kv_groups_{kv.full > 0, kv.windowed > 0 ? model.window : 0} {
  for (int index = 0; index < std::ssize(pipeline.stages); ++index) {
    const Stage& stage = pipeline.stages[index];
    const bool encodes = stage.first_block < model.encoder_blocks;
    if (encodes) first_decoder_stage_ = index + 1;
    if (stage.rank == rank) (encodes ? encoder_stages_ : decoder_stages_).push_back(index);
  }
}

void StageQueue::add(Step&& step) {
  const std::int64_t id = step.id;
  sequences_.record(step);
  const bool encodes = steps_.try_emplace(id, std::move(step), sequences_, kv_groups_)
                           .first->second.layout.encoder.rows() > 0;
  const std::size_t before = stage_runs_.size();
  if (encodes) {
    for (const int stage : encoder_stages_) stage_runs_.insert({id, stage});
  }
  for (const int stage : decoder_stages_) stage_runs_.insert({id, stage});
  if (stage_runs_.size() == before) steps_.erase(id);

  // The first stage starts from the tokens alone.
  const StageRun first{id, encodes ? 0 : first_decoder_stage_};
  if (stage_runs_.contains(first)) arrived_[first] = {id, first.stage};
}

void StageQueue::add(ActivationMessage message) {
  const StageRun stage_run{message.step, message.stage};
  arrived_[stage_run] = std::move(message);
}

bool StageQueue::can_start(StageRun stage_run) const {
  // A step may read KV cache slots that an earlier one fills, so each stage runs steps in order.
  return arrived_.contains(stage_run) &&
         std::none_of(stage_runs_.begin(), stage_runs_.find(stage_run),
                      [&](StageRun earlier) { return earlier.stage == stage_run.stage; });
}

std::vector<StageQueue::StageRun> StageQueue::forecast() const {
  std::vector<StageRun> order(stage_runs_.begin(), stage_runs_.end());
  std::ranges::stable_partition(order, [&](StageRun stage_run) { return can_start(stage_run); });
  return order;
}

ActivationMessage StageQueue::take_message(StageRun stage_run) {
  return std::move(arrived_.extract(stage_run).mapped());
}

void StageQueue::finish(StageRun stage_run) {
  stage_runs_.erase(stage_run);
  const auto next = stage_runs_.lower_bound({stage_run.step, 0});
  if (next == stage_runs_.end() || next->step != stage_run.step) steps_.erase(stage_run.step);
}

}  // namespace spillway
