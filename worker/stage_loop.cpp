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
      executor_(model, plan, pipeline_, transport.rank(), device, pool, offload_folder),
      stage_queue_(model, pipeline_, transport.rank(), executor_.memory_layout().kv()),
      exchange_(pipeline_, executor_.memory_layout(), transport, device, std::move(links)) {}

void StageLoop::run() {
  while (true) {
    while (transport_.has_message(Channel::worker)) take_message();
    if (stopping_ && stage_queue_.empty()) return wait_for_links(&ActivationExchange::is_sending);
    const std::vector<StageQueue::StageRun> forecast = stage_queue_.forecast();
    if (executor_.weights().pages()) read_ahead(forecast);
    if (forecast.empty() || !stage_queue_.can_start(forecast.front())) {
      take_message();
    } else if (exchange_.is_held_up()) {
      wait_for_links(&ActivationExchange::is_held_up);
    } else {
      run_stage(forecast.front());
    }
  }
}

void StageLoop::take_message() {
  const Message received = transport_.receive(Channel::worker);
  std::visit(Overloaded{[&](Stop) { stopping_ = true; },
                        [&](Step&& step) { stage_queue_.add(std::move(step)); },
                        [&](ActivationMessage&& message) {
                          exchange_.collect(message, received.from);
                          stage_queue_.add(std::move(message));
                        }},
             unpack_for_worker(received.payload));
}

// Without a deadline: the other rank may be in a long stage, and its death comes as a message.
void StageLoop::wait_for_links(bool (ActivationExchange::*busy)()) {
  while ((exchange_.*busy)()) {
    if (transport_.has_message(Channel::worker)) take_message();
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  }
}

// Prefetches weights while this rank waits: for the queued steps, then for the likeliest next step,
// which decodes one more token.
void StageLoop::read_ahead(const std::vector<StageQueue::StageRun>& forecast) {
  std::vector<WeightId> order;
  for (const StageQueue::StageRun stage_run : forecast) {
    const StepLayout& layout = stage_queue_.work(stage_run).layout;
    executor_.list_matrices(pipeline_.stages[stage_run.stage],
                            {layout.encoder.rows() > 0, std::ssize(layout.samples), layout.draft},
                            order);
  }
  for (const int stage : stage_queue_.decoder_stages()) {
    executor_.list_matrices(pipeline_.stages[stage], {.samples = 1}, order);
  }
  executor_.weights().expect(order);
}

void StageLoop::run_stage(StageQueue::StageRun stage_run) {
  const StageQueue::QueuedStep& work = stage_queue_.work(stage_run);
  const Clock::time_point start = Clock::now();
  StageTiming timing{pipeline_index_, stage_run.stage, stage_run.step,
                     seconds(std::chrono::system_clock::now().time_since_epoch())};
  timing.link_wait = seconds(start - std::max(idle_since_, work.announced));
  const double waited_before = executor_.weights().waited_seconds();

  ActivationMessage message = stage_queue_.take_message(stage_run);
  Activations activations = exchange_.unpack(message);
  std::vector<SampleResult> results =
      executor_.run(pipeline_.stages[stage_run.stage], work.layout, activations);
  stage_queue_.finish(stage_run);

  idle_since_ = Clock::now();
  timing.disk_wait = executor_.weights().waited_seconds() - waited_before;
  timing.compute = seconds(idle_since_ - start) - timing.disk_wait;
  const auto report = [&](const CoordinatorMessage& message) {
    transport_.send(0, Channel::coordinator, pack(message));
  };
  report(timing);

  if (++message.stage == std::ssize(pipeline_.stages)) {
    exchange_.discard(message);
    return report(StepResult{pipeline_index_, stage_run.step, std::move(results)});
  }
  const Rank next = pipeline_.stages[message.stage].rank;
  if (next == transport_.rank()) return stage_queue_.add(std::move(message));
  exchange_.send(std::move(message), next);
}

}  // namespace spillway
