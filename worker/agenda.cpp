#include "worker/agenda.h"

#include <algorithm>

namespace spillway {

Agenda::Agenda(const Model& model, const Pipeline& pipeline, Rank rank) {
  for (int index = 0; index < std::ssize(pipeline.stages); ++index) {
    const Stage& stage = pipeline.stages[index];
    const bool encodes = stage.first_block < model.encoder_blocks;
    if (encodes) first_decoder_stage_ = index + 1;
    if (stage.rank == rank) (encodes ? encoder_stages_ : decoder_stages_).push_back(index);
  }
}

void Agenda::add(Step&& step) {
  const std::int64_t id = step.id;
  const bool encodes =
      steps_.try_emplace(id, std::move(step)).first->second.layout.encoder.rows() > 0;
  const std::size_t before = tasks_.size();
  if (encodes) {
    for (const int stage : encoder_stages_) tasks_.insert({id, stage});
  }
  for (const int stage : decoder_stages_) tasks_.insert({id, stage});
  if (tasks_.size() == before) steps_.erase(id);

  // The first stage starts from the tokens alone.
  const Task first{id, encodes ? 0 : first_decoder_stage_};
  if (tasks_.contains(first)) arrived_[first] = {id, first.stage};
}

void Agenda::add(Activations activations) {
  const Task task{activations.step, activations.stage};
  arrived_[task] = std::move(activations);
}

bool Agenda::can_start(Task task) const {
  // A step may read cache slots that an earlier one fills, so none overtakes another at a stage.
  return arrived_.contains(task) &&
         std::none_of(tasks_.begin(), tasks_.find(task),
                      [&](Task earlier) { return earlier.stage == task.stage; });
}

std::vector<Agenda::Task> Agenda::forecast() const {
  std::vector<Task> order(tasks_.begin(), tasks_.end());
  std::ranges::stable_partition(order, [&](Task task) { return can_start(task); });
  return order;
}

Activations Agenda::take_activations(Task task) {
  return std::move(arrived_.extract(task).mapped());
}

void Agenda::finish(Task task) {
  tasks_.erase(task);
  const auto next = tasks_.lower_bound({task.step, 0});
  if (next == tasks_.end() || next->step != task.step) steps_.erase(task.step);
}

}  // namespace spillway
