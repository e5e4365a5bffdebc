#include <limits>
#include <optional>

#include "base/environment.h"
#include "base/error.h"
#include "cli/commands.h"
#include "coordinator/requests/workload.h"
#include "runtime/drain.h"
#include "runtime/runtime.h"
#include "server/api_server.h"
#include "transport/collective.h"

namespace spillway {
namespace {

// Without --max-concurrency, many requests may wait while the plan favours a moderate load.
constexpr int default_max_concurrency = 1024;
constexpr int default_planned_requests = 64;

ApiServerOptions api_server_options(const ServeOptions& options) {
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
    refuse("--max-context is {}, but {} has a context length of only {}", max_context, model.name,
           model.context);
  }
  if (max_context > 0) model.context = max_context;
}

Workload serving_workload(const Runtime& runtime, const ServeOptions& options) {
  const Model& model = runtime.model();
  Workload workload = estimate_workload(
      model, runtime.tokenizer(), {&options.defaults, 1},
      options.max_concurrency > 0 ? options.max_concurrency : default_planned_requests);
  workload.wanted_request_memory = std::numeric_limits<Bytes>::max();
  if (options.max_context > 0) {  // an explicit context length must fit
    workload.longest_prompt = model.context;
    workload.longest_answer = model.has_encoder() ? model.context : 1;
  }
  return workload;
}

}  // namespace

ExitStatus execute(const ServeOptions& options, Transport& transport) {
  exit_on_drain(transport.rank() == 0);
  std::optional<ApiServer> server;
  on_rank_0(transport, [&] { server.emplace(api_server_options(options), transport); });

  Runtime runtime(transport, options.model,
                  [&] { return server->batches().recorded_commit(options.model); });
  limit_context(runtime.model(), options.max_context);
  const Model& model = runtime.model();
  Workload workload;
  on_rank_0(transport, [&] { workload = serving_workload(runtime, options); });
  const Placement& placement = runtime.place(options.placement, workload);
  on_rank_0(transport, [&] {
    server->batches().require_resumable(model, placement.plan, options.defaults,
                                        options.defaults_json);
  });

  return runtime.run([&](Engine& engine) {
    if (transport.size() == 1) drain_on_sigterm();
    engine.favor_latency();
    const RequestPreparer preparer(model, runtime.tokenizer(), request_limits(placement.plan));
    server->serve({model, runtime.tokenizer(), placement.plan, engine, preparer, options.defaults,
                   options.defaults_json, placement.json, placement.picture},
                  drain_requested);
    return ExitStatus::drained;
  });
}

}  // namespace spillway
