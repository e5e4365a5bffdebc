#include "cli/launch.h"

#include <algorithm>
#include <cereal/types/map.hpp>
#include <chrono>
#include <map>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "cli/draft_worker.h"
#include "cli/drain.h"
#include "cli/sharing.h"
#include "model/identity.h"
#include "transport/collective.h"
#include "worker/worker.h"

namespace spillway {
namespace {

// The lowest rank that sees the same weight files as each rank.
std::vector<Rank> choose_readers(Transport& transport, const Model& model) {
  const auto stamps =
      from_all_ranks(transport, transport.host(transport.rank()) + stamp_weight_files(model));
  std::vector<Rank> readers;
  readers.reserve(stamps.size());
  for (const std::string& stamp : stamps) {
    readers.push_back(static_cast<Rank>(std::ranges::find(stamps, stamp) - stamps.begin()));
  }
  return readers;
}

// Hosts may each have a folder of the same name, with different things in it.
void check_same_model(Transport& transport, const Model& model) {
  if (transport.size() == 1) return;
  const auto refuse_part = [&](std::string_view part) {
    refuse("{} holds a different model than {} has: they differ in {}", model.folder.string(),
           transport.name(0), part);
  };

  std::map<std::string, std::string> files;
  together(transport, [&] { files = digest_companion_files(model.folder); });
  const auto files_of_rank_0 = from_rank_0(transport, files);
  together(transport, [&] {
    // Only rank 0 needs the tokenizer, and a snapshot may lack files that its others make
    // redundant.
    for (const auto& [name, digest] : files) {
      const auto theirs = files_of_rank_0.find(name);
      if (theirs == files_of_rank_0.end() ? commit_of(model.folder).empty()
                                          : theirs->second != digest) {
        refuse_part(name);
      }
    }
  });

  const std::vector<Rank> readers = choose_readers(transport, model);
  if (std::ranges::max(readers) == 0) return;
  const Rank reader = readers[transport.rank()];
  std::string digest;
  together(transport, [&] {
    if (reader == transport.rank()) digest = digest_weights(model);
  });
  const auto digests = from_all_ranks(transport, digest);
  together(transport, [&] {
    if (digests[reader] != digests[0]) refuse_part("their weights");
  });
}

void abort_on_error(Transport& transport, const std::function<void()>& work) {
  if (const auto failure = failure_of(work)) transport.abort(*failure);
}

}  // namespace

OpenModel open_model(Transport& transport, const std::string& name,
                     const RecordedCommit& recorded) {
  Revision revision;
  on_rank_0(transport, [&] { revision = resolve_revision(name, recorded); });
  revision = from_rank_0(transport, revision);

  OpenModel opened;
  together(transport, [&] {
    const std::filesystem::path folder = locate_model(name, Fetch::everything, revision);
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
  listen_for_drain();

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
