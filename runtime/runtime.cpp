#include "runtime/runtime.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "runtime/draft_worker.h"
#include "runtime/drain.h"
#include "runtime/same_model.h"
#include "runtime/sharing.h"
#include "transport/collective.h"
#include "worker/worker.h"

namespace spillway {
namespace {

void abort_on_error(Transport& transport, const std::function<void()>& work) {
  if (const auto failure = failure_of(work)) transport.abort(*failure);
}

}  // namespace

Runtime::Runtime(Transport& transport, const std::string& name, const RecordedCommit& recorded)
    : transport_(transport) {
  Revision revision;
  on_rank_0(transport_, [&] { revision = resolve_revision(name, recorded); });
  revision = from_rank_0(transport_, revision);

  together(transport_, [&] {
    const std::filesystem::path folder = locate_model(name, Fetch::everything, revision);
    if (transport_.rank() != 0) set_log_level(LogLevel::error);  // all would log the same messages
    model_ = load_model(folder);
    set_log_level(LogLevel::note);
    model_.name = name;
  });
  check_same_model(transport_, model_);
  on_rank_0(transport_, [&] { tokenizer_ = Tokenizer::load(model_.folder); });
}

const Placement& Runtime::place(const PlacementOptions& options, const Workload& workload) {
  return placement_ = place_model(transport_, model_, options, workload);
}

ExitStatus Runtime::run(const std::function<ExitStatus(Engine&)>& front_end,
                        const std::function<void(Rank, const StageTiming&)>& on_timing) {
  if (transport_.rank() == 0) note("{}", placement_.summary);
  const auto start = std::chrono::steady_clock::now();
  std::optional<Worker> worker;
  std::optional<DraftWorker> draft;
  together(transport_, [&] {
    worker.emplace(model_, placement_.plan, transport_, placement_.offload_folder);
    if (placement_.draft) draft.emplace(*placement_.draft);
  });
  listen_for_drain();

  const std::chrono::duration<double> loading = std::chrono::steady_clock::now() - start;
  if (transport_.rank() == 0) note("loaded in {:.1f} s", loading.count());

  ExitStatus status = ExitStatus::failed;
  const auto coordinate = [&] {
    Engine engine(model_, tokenizer_.get(), placement_.plan, transport_, on_timing,
                  draft ? &draft->transport() : nullptr);
    status = front_end(engine);
  };
  {
    std::jthread coordinator;
    if (transport_.rank() == 0) {
      coordinator = std::jthread([&] { abort_on_error(transport_, coordinate); });
    }
    abort_on_error(transport_, [&] { worker->run(); });
  }
  together(transport_, [] {});  // throws whatever aborted the run
  return share_status(transport_, status).value();
}

std::optional<ExitStatus> share_status(Transport& transport, std::optional<ExitStatus> status) {
  return from_rank_0(transport, status);
}

}  // namespace spillway
