#include "worker/stage_loop.h"

#include <algorithm>
#include <thread>

namespace spillway {
namespace {

double seconds(auto duration) { return std::chrono::duration<double>(duration).count(); }

}  // namespace

std::set<Route> routes_between_gpus(const Plan& plan) {
  std::set<Route> routes;
  for (const Pipeline& pipeline : plan.pipelines) {
    for (std::size_t next = 1; next < pipeline.stages.size(); ++next) {
      const Rank from = pipeline.stages[next - 1].rank;
      const Rank to = pipeline.stages[next].rank;
      if (from != to && plan.ranks[from].gpu >= 0 && plan.ranks[to].gpu >= 0) {
        routes.emplace(from, to);
      }
    }
  }
  return routes;
}

StageLoop::StageLoop(const Model& model, const Plan& plan, int pipeline, Transport& transport,
                     Device& device, ThreadPool& pool, const std::filesystem::path& offload_folder,
                     DeviceLinks links)
    : pipeline_index_(pipeline),
      pipeline_(plan.pipelines[pipeline]),
      transport_(transport),
      agenda_(model, pipeline_, transport.rank()),
      executor_(model, plan, pipeline_, transport.rank(), device, pool, offload_folder),
      courier_(pipeline_, executor_.columns(), transport, device, std::move(links)) {}

void StageLoop::run() {
  while (true) {
    while (transport_.has_message(Channel::worker)) take_message();
    if (stopping_ && agenda_.empty()) return wait_for_links(&Courier::is_sending);
    const std::vector<Agenda::Task> forecast = agenda_.forecast();
    if (executor_.weights().pages()) read_ahead(forecast);
    if (forecast.empty() || !agenda_.can_start(forecast.front())) {
      take_message();
    } else if (courier_.is_held_up()) {
      wait_for_links(&Courier::is_held_up);
    } else {
      run_task(forecast.front());
    }
  }
}

void StageLoop::take_message() {
  const Message message = transport_.receive(Channel::worker);
  std::visit(Overloaded{[&](Stop) { stopping_ = true; },
                        [&](Step&& step) { agenda_.add(std::move(step)); },
                        [&](Activations&& activations) {
                          courier_.collect(activations, message.from);
                          agenda_.add(std::move(activations));
                        }},
             unpack_for_worker(message.payload));
}

// Without a deadline: the other rank may be in a long stage, and its death comes as a message.
void StageLoop::wait_for_links(bool (Courier::*busy)()) {
  while ((courier_.*busy)()) {
    if (transport_.has_message(Channel::worker)) take_message();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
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
  Cargo cargo = courier_.unpack(activations);
  std::vector<Choice> choices = executor_.run(pipeline_.stages[task.stage], work.layout, cargo);
  agenda_.finish(task);

  idle_since_ = Clock::now();
  timing.disk_wait = executor_.weights().waited_seconds() - waited_before;
  timing.compute = seconds(idle_since_ - start) - timing.disk_wait;
  const auto report = [&](const CoordinatorMessage& message) {
    transport_.send(0, Channel::coordinator, pack(message));
  };
  report(timing);

  if (++activations.stage == std::ssize(pipeline_.stages)) {
    courier_.discard(activations);
    return report(StepResult{pipeline_index_, task.step, std::move(choices)});
  }
  const Rank next = pipeline_.stages[activations.stage].rank;
  if (next == transport_.rank()) return agenda_.add(std::move(activations));
  courier_.send(std::move(activations), next);
}

}  // namespace spillway
