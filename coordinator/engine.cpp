#include "coordinator/engine.h"

#include <algorithm>
#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>
#include <utility>

#include "coordinator/scheduling/dispatcher.h"
#include "program/messages.h"

namespace spillway {
namespace {

std::set<Rank> ranks_of(const Pipeline& pipeline) {
  std::set<Rank> ranks;
  for (const Stage& stage : pipeline.stages) ranks.insert(stage.rank);
  return ranks;
}

bool pages_matrices(const Model& model, const RankPlan& rank) {
  for (std::size_t weight = 0; weight < rank.tiers.size(); ++weight) {
    const Tier tier = rank.tiers[weight];
    const bool is_matrix = model.weights[weight].use == Weight::Use::matrix;
    if (is_matrix && tier != Tier::absent && tier != rank.device_tier()) return true;
  }
  return false;
}

std::vector<SchedulerConfig> capacities(const Model& model, const Plan& plan,
                                        bool has_draft_model) {
  std::vector<SchedulerConfig> result;
  for (const Pipeline& pipeline : plan.pipelines) {
    const auto pages = [&](Rank rank) { return pages_matrices(model, plan.ranks[rank]); };
    const auto drafts = [&](Rank rank) { return !plan.ranks[rank].self_draft_weights.empty(); };
    const std::set<Rank> ranks = ranks_of(pipeline);
    result.push_back({.pipeline = pipeline,
                      .has_encoder = model.has_encoder(),
                      .paged = std::ranges::any_of(ranks, pages),
                      .speculation = {plan.speculate, std::ranges::any_of(ranks, drafts)},
                      .ranks = static_cast<int>(ranks.size()),
                      .balanced_rows = plan.balanced_rows,
                      .window = model.window});
  }
  if (has_draft_model) result.front().speculation.has_draft = true;
  return result;
}

}  // namespace

// The engine's thread blocks on the transport. Other threads put commands in an inbox and wake it
// with a message.
class Engine::Loop {
 public:
  Loop(const Model& model, const Tokenizer* tokenizer, const Plan& plan, Transport& transport,
       std::function<void(Rank, const StageTiming&)> on_timing, Transport* draft)
      : transport_(&transport),
        draft_(draft),
        on_timing_(std::move(on_timing)),
        dispatcher_(capacities(model, plan, draft != nullptr), tokenizer),
        stats_(dispatcher_.stats()) {
    for (const Pipeline& pipeline : plan.pipelines) pipeline_ranks_.push_back(ranks_of(pipeline));
    stats_.ranks.resize(transport.size());
    thread_ = std::jthread([this] { run(); });
  }

  ~Loop() {
    post([](Inbox& inbox) { inbox.stopping = true; });
  }

  std::vector<Ticket> submit(std::vector<Submission> submissions) {
    std::vector<Ticket> tickets;
    post([&](Inbox& inbox) {
      for (Submission& submission : submissions) {
        tickets.push_back(++last_ticket_);
        inbox.submissions.emplace_back(last_ticket_, std::move(submission));
      }
    });
    return tickets;
  }

  void cancel(Ticket ticket) {
    post([&](Inbox& inbox) { inbox.cancellations.push_back(ticket); });
  }

  void favor_latency() {
    post([](Inbox& inbox) { inbox.favor_latency = true; });
  }

  EngineStats stats() const {
    const std::scoped_lock lock(mutex_);
    EngineStats stats = stats_;
    stats.waiting += std::ssize(inbox_.submissions);
    return stats;
  }

  std::optional<std::string> failure() const {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

 private:
  struct Inbox {
    bool has_news = false;
    std::vector<std::pair<Ticket, Submission>> submissions;
    std::vector<Ticket> cancellations;
    bool favor_latency = false;
    bool stopping = false;
  };

  void post(const std::function<void(Inbox&)>& write) {
    const std::scoped_lock lock(mutex_);
    write(inbox_);
    if (std::exchange(inbox_.has_news, true)) return;
    if (failure_) {
      news_after_failure_.notify_one();
    } else {
      transport_->send(transport_->rank(), Channel::coordinator, pack(CoordinatorMessage{Stop{}}));
    }
  }

  void run() {
    try {
      serve();
    } catch (const std::exception& error) {
      transport_->abort(error.what());
      turn_everyone_away(error.what());
    }
  }

  void serve() {
    while (!stopping_ || dispatcher_.has_steps_in_flight()) {
      const Message message = transport_->receive(Channel::coordinator);
      CoordinatorMessage content = unpack_for_coordinator(message.payload);
      if (const auto* timing = std::get_if<StageTiming>(&content)) {
        record(message.from, *timing);
        continue;
      }
      if (auto* result = std::get_if<StepResult>(&content))
        dispatcher_.complete(std::move(*result));
      read_inbox();
      if (stopping_) dispatcher_.close_all({RequestError::Kind::cancelled, "the run is ending"});
      send_steps();
      report();
    }
    for (Rank rank = 0; rank < transport_->size(); ++rank) {
      transport_->send(rank, Channel::worker, pack(WorkerMessage{Stop{}}));
    }
  }

  void turn_everyone_away(const std::string& reason) {
    std::unique_lock lock(mutex_);
    failure_ = reason;
    while (true) {
      lock.unlock();
      read_inbox();
      dispatcher_.close_all({RequestError::Kind::failed, reason});
      report();
      if (stopping_) return;
      lock.lock();
      news_after_failure_.wait(lock, [&] { return inbox_.has_news; });
    }
  }

  void read_inbox() {
    std::unique_lock lock(mutex_);
    Inbox inbox = std::exchange(inbox_, {});
    lock.unlock();
    if (inbox.favor_latency) dispatcher_.favor_latency();
    for (auto& [ticket, submission] : inbox.submissions) {
      dispatcher_.open(ticket, std::move(submission));
    }
    for (const Ticket ticket : inbox.cancellations) {
      dispatcher_.close(ticket, {RequestError::Kind::cancelled, "the request was cancelled"});
    }
    stopping_ = stopping_ || inbox.stopping;
  }

  void send_steps() {
    for (int pipeline = 0; pipeline < std::ssize(pipeline_ranks_); ++pipeline) {
      const bool has_draft_model = draft_ && pipeline == 0;
      while (auto step = dispatcher_.next_step(pipeline)) {
        if (has_draft_model && step->draft) {
          dispatcher_.complete(run_draft_model(std::move(*step)));
          continue;
        }
        WorkerMessage message = std::move(*step);
        const Payload payload = pack(message);
        for (const Rank rank : pipeline_ranks_[pipeline]) {
          transport_->send(rank, Channel::worker, payload);
        }
        if (has_draft_model) run_draft_model(std::get<Step>(std::move(message)));
      }
    }
  }

  // The draft model also runs the target model's steps, to keep its own KV cache in step.
  StepResult run_draft_model(Step step) {
    for (Segment& segment : step.segments) {
      segment.window_slots.clear();  // all of its layers hold every token
      if (!step.draft) segment.samples.clear();
    }
    draft_->send(0, Channel::worker, pack(WorkerMessage{std::move(step)}));
    while (true) {
      auto message = unpack_for_coordinator(draft_->receive(Channel::coordinator).payload);
      if (auto* result = std::get_if<StepResult>(&message)) return std::move(*result);
    }
  }

  // Updates the statistics first, so that they include any request that is reported done.
  void report() {
    EngineStats stats = dispatcher_.stats();
    {
      const std::scoped_lock lock(mutex_);
      stats.ranks = std::move(stats_.ranks);
      stats_ = std::move(stats);
    }
    dispatcher_.notify();
  }

  void record(Rank rank, const StageTiming& timing) {
    if (on_timing_) on_timing_(rank, timing);
    const std::scoped_lock lock(mutex_);
    RankTime& total = stats_.ranks[rank];
    total.compute += timing.compute;
    total.disk_wait += timing.disk_wait;
    total.link_wait += timing.link_wait;
  }

  Transport* transport_;
  Transport* draft_;
  std::function<void(Rank, const StageTiming&)> on_timing_;
  std::vector<std::set<Rank>> pipeline_ranks_;
  Dispatcher dispatcher_;
  bool stopping_ = false;

  mutable std::mutex mutex_;  // guards what follows
  std::condition_variable news_after_failure_;
  Inbox inbox_;
  Ticket last_ticket_ = 0;
  EngineStats stats_;
  std::optional<std::string> failure_;

  std::jthread thread_;  // last, so that it is joined first
};

Engine::Engine(const Model& model, const Tokenizer* tokenizer, const Plan& plan,
               Transport& transport, std::function<void(Rank, const StageTiming&)> on_timing,
               Transport* draft)
    : memory_(std::make_shared<MemorySemaphore>(RequestMemory{plan.request_memory}.running())),
      loop_(
          std::make_unique<Loop>(model, tokenizer, plan, transport, std::move(on_timing), draft)) {}

Engine::~Engine() { memory_->close(); }

std::vector<Ticket> Engine::submit(std::vector<Submission> submissions) {
  return loop_->submit(std::move(submissions));
}

Ticket Engine::submit(Submission submission) {
  std::vector<Submission> submissions;
  submissions.push_back(std::move(submission));
  return submit(std::move(submissions)).front();
}

void Engine::cancel(Ticket ticket) { loop_->cancel(ticket); }

void Engine::favor_latency() { loop_->favor_latency(); }

EngineStats Engine::stats() const { return loop_->stats(); }

std::optional<std::string> Engine::failure() const { return loop_->failure(); }

}  // namespace spillway
