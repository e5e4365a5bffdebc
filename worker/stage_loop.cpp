#include "worker/stage_loop.h"

#include <algorithm>

namespace spillway {
namespace {

double seconds(auto duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

StageLoop::StageLoop(const Model& model, const Plan& plan, int pipeline, Transport& transport,
                     Device& device, ThreadPool& pool, const std::filesystem::path& offload_folder)
    : pipeline_index_(pipeline),
      pipeline_(plan.pipelines[pipeline]),
      transport_(transport),
      agenda_(model, pipeline_, transport.rank()),
      executor_(model, plan, pipeline_, transport.rank(), device, pool, offload_folder) {}

void StageLoop::run() {
  while (true) {
    while (transport_.has_message(Channel::worker)) take_message();
    if (stopping_ && agenda_.empty()) return;
    const std::vector<Agenda::Task> forecast = agenda_.forecast();
    if (executor_.weights().pages()) read_ahead(forecast);
    if (!forecast.empty() && agenda_.can_start(forecast.front())) {
      run_task(forecast.front());
    } else {
      take_message();
    }
  }
}

void StageLoop::take_message() {
  std::visit(Overloaded{[&](Stop) { stopping_ = true; },
                        [&](auto&& work) { agenda_.add(std::forward<decltype(work)>(work)); }},
             unpack_for_worker(transport_.receive(Channel::worker).payload));
}

// The disk works on while this rank waits: for the steps in hand, then for the likeliest next one,
// which decodes one more token.
void StageLoop::read_ahead(const std::vector<Agenda::Task>& forecast) {
  std::vector<WeightId> order;
  for (const Agenda::Task task : forecast) {
    const StepLayout& layout = agenda_.work(task).layout;
    executor_.list_matrices(pipeline_.stages[task.stage],
                            {layout.encoder.rows() > 0, std::ssize(layout.picks), layout.draft},
                            order);
  }
  for (const int stage : agenda_.decoder_stages()) {
    executor_.list_matrices(pipeline_.stages[stage], {.picks = 1}, order);
  }
  executor_.weights().expect(order);
}

void StageLoop::run_task(Agenda::Task task) {
  const Agenda::Work& work = agenda_.work(task);
  const Clock::time_point start = Clock::now();
  StageTiming timing{pipeline_index_, task.stage, task.step,
                     seconds(std::chrono::system_clock::now().time_since_epoch())};
  timing.link_wait = seconds(start - std::max(idle_since_, work.announced));
  const double waited_before = executor_.weights().waited_seconds();

  Activations activations = agenda_.take_activations(task);
  std::vector<Choice> choices =
      executor_.run(pipeline_.stages[task.stage], work.layout, activations);
  agenda_.finish(task);

  idle_since_ = Clock::now();
  timing.disk_wait = executor_.weights().waited_seconds() - waited_before;
  timing.compute = seconds(idle_since_ - start) - timing.disk_wait;
  const auto report = [&](const CoordinatorMessage& message) {
    transport_.send(0, Channel::coordinator, pack(message));
  };
  report(timing);

  if (++activations.stage == std::ssize(pipeline_.stages)) {
    return report(StepResult{pipeline_index_, task.step, std::move(choices)});
  }
  const Rank next = pipeline_.stages[activations.stage].rank;
  if (next == transport_.rank()) return agenda_.add(std::move(activations));
  transport_.send(next, Channel::worker, pack(WorkerMessage(std::move(activations))));
}

}  // namespace spillway
