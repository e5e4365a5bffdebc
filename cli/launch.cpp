#include "cli/launch.h"

#include <chrono>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "cli/draft_worker.h"
#include "cli/sharing.h"
#include "model/hub.h"
#include "transport/collective.h"
#include "worker/worker.h"

namespace spillway {
namespace {

// Hosts may each have a folder of the same name, with different things in it.
void check_same_model(Transport& transport, const Model& model) {
  const std::string on_rank_0 = broadcast(transport, model.shape_fingerprint);
  together(transport, [&] {
    if (model.shape_fingerprint == on_rank_0) return;
    refuse("{} holds a different model than {} has", model.folder.string(), transport.name(0));
  });
}

void abort_on_error(Transport& transport, const std::function<void()>& work) {
  if (const auto failure = failure_of(work)) transport.abort(*failure);
}

}  // namespace

OpenModel open_model(Transport& transport, const std::string& name) {
  OpenModel opened;
  together(transport, [&] {
    const std::filesystem::path folder = locate_model(name);
    if (transport.rank() != 0) set_log_level(LogLevel::error);  // all would make the same remarks
    opened.model = load_model(folder);
    set_log_level(LogLevel::note);
    opened.model.name = name;
  });
  check_same_model(transport, opened.model);
  on_rank_0(transport, [&] { opened.tokenizer = Tokenizer::load(opened.model.folder); });
  return opened;
}

ExitStatus run_cluster(Transport& transport, const OpenModel& opened, const Placement& placement,
                       const std::function<ExitStatus(Engine&)>& front_door,
                       const std::function<void(Rank, const StageTiming&)>& on_timing) {
  if (transport.rank() == 0) note("{}", placement.summary);
  const auto start = std::chrono::steady_clock::now();
  std::optional<Worker> worker;
  std::optional<DraftWorker> draft;
  together(transport, [&] {
    worker.emplace(opened.model, placement.plan, transport, placement.offload_folder);
    if (placement.draft) draft.emplace(*placement.draft);
  });

  const std::chrono::duration<double> loading = std::chrono::steady_clock::now() - start;
  if (transport.rank() == 0) note("loaded in {:.1f} s", loading.count());

  ExitStatus status = ExitStatus::failed;
  const auto coordinate = [&] {
    Engine engine(opened.model, opened.tokenizer.get(), placement.plan, transport, on_timing,
                  draft ? &draft->transport() : nullptr);
    status = front_door(engine);
  };
  {
    std::jthread coordinator;
    if (transport.rank() == 0) {
      coordinator = std::jthread([&] { abort_on_error(transport, coordinate); });
    }
    abort_on_error(transport, [&] { worker->run(); });
  }
  together(transport, [] {});  // throws whatever aborted the run
  return share_status(transport, status).value();
}

std::optional<ExitStatus> share_status(Transport& transport, std::optional<ExitStatus> status) {
  return from_rank_0(transport, status);
}

}  // namespace spillway
