#pragma once

#include <chrono>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "model/model.h"
#include "planner/plan.h"
#include "transport/messages.h"
#include "worker/step_layout.h"

namespace spillway {

// The stages that a rank has yet to run for the steps in flight, and their order.
class Agenda {
 public:
  struct Work {
    explicit Work(Step given) : step(std::move(given)), layout(step) {}
    Step step;
    StepLayout layout;
    std::chrono::steady_clock::time_point announced = std::chrono::steady_clock::now();
  };
  struct Task {
    std::int64_t step = 0;
    int stage = 0;
    auto operator<=>(const Task&) const = default;
  };

  Agenda(const Model& model, const Pipeline& pipeline, Rank rank);

  // In either order, since they come from different ranks.
  void add(Step&& step);
  void add(Activations activations);

  bool empty() const { return tasks_.empty(); }
  // Every task in the order that it is likely to run: those that can start now, oldest first.
  std::vector<Task> forecast() const;
  bool can_start(Task task) const;

  const Work& work(Task task) const { return steps_.at(task.step); }
  Activations take_activations(Task task);
  void finish(Task task);

  // The stages that a step without new sources visits here.
  const std::vector<int>& decoder_stages() const { return decoder_stages_; }

 private:
  std::vector<int> encoder_stages_;
  std::vector<int> decoder_stages_;
  int first_decoder_stage_ = 0;
  std::map<std::int64_t, Work> steps_;
  std::set<Task> tasks_;
  std::map<Task, Activations> arrived_;
};

}  // namespace spillway
