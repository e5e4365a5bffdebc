#include <limits>
#include <optional>

#include "base/environment.h"
#include "base/error.h"
#include "cli/drain.h"
#include "cli/launch.h"
#include "coordinator/http/front_door.h"
#include "coordinator/workload.h"
#include "transport/collective.h"

namespace spillway {
namespace {

// Without --max-concurrency, many requests may wait while the plan favours a moderate load.
constexpr int default_max_concurrency = 1024;
constexpr int default_planned_requests = 64;

FrontDoorOptions front_door_options(const ServeOptions& options) {
  return {.host = options.host,
          .port = options.port,
          .api_key = first_variable({"SPILLWAY_API_KEY"}),
          .no_auth = options.no_auth,
          .state_dir = options.state_dir.empty()
                           ? StateFolder::default_for(options.model, options.port)
                           : options.state_dir,
          .max_concurrency =
              options.max_concurrency > 0 ? options.max_concurrency : default_max_concurrency,
          .sagemaker = options.sagemaker};
}

void limit_context(Model& model, int max_context) {
  if (max_context > model.context) {
    refuse("--max-context is {}, but {} has only {} positions", max_context, model.name,
           model.context);
  }
  if (max_context > 0) model.context = max_context;
}

Workload serving_workload(const OpenModel& opened, const ServeOptions& options) {
  const Model& model = opened.model;
  Workload workload = estimate_workload(
      model, opened.tokenizer.get(), {&options.defaults, 1},
      options.max_concurrency > 0 ? options.max_concurrency : default_planned_requests);
  workload.wanted_request_memory = std::numeric_limits<Bytes>::max();
  if (options.max_context > 0) {  // a context that was asked for must fit
    workload.longest_prompt = model.context;
    workload.longest_answer = model.has_encoder() ? model.context : 1;
  }
  return workload;
}

}  // namespace

ExitStatus execute(const ServeOptions& options, Transport& transport) {
  exit_on_drain(transport.rank() == 0);
  std::optional<FrontDoor> door;
  on_rank_0(transport, [&] { door.emplace(front_door_options(options), transport); });

  OpenModel opened = open_model(transport, options.model,
                                [&] { return door->batches().recorded_commit(options.model); });
  limit_context(opened.model, options.max_context);
  const Model& model = opened.model;
  Workload workload;
  on_rank_0(transport, [&] { workload = serving_workload(opened, options); });
  const Placement placement = place_model(transport, model, options.placement, workload);
  on_rank_0(transport, [&] {
    door->batches().require_resumable(model, placement.plan, options.defaults,
                                      options.defaults_json);
  });

  return run_cluster(transport, opened, placement, [&](Engine& engine) {
    if (transport.size() == 1) drain_on_sigterm();
    engine.favor_latency();
    const RequestPreparer preparer(model, opened.tokenizer.get(), least_room(placement.plan));
    door->serve({model, opened.tokenizer.get(), placement.plan, engine, preparer, options.defaults,
                 options.defaults_json, placement.json, placement.picture},
                drain_requested);
    return ExitStatus::drained;
  });
}

}  // namespace spillway
