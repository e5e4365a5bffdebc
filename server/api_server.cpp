#include "server/api_server.h"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/environment.h"
#include "base/log.h"
#include "coordinator/requests/request_limits.h"
#include "transport/failure.h"

namespace spillway {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

// After a failure the process has only a few seconds left.
constexpr auto time_to_report_failure = 1s;
constexpr auto time_to_send_last_replies = 30s;

constexpr Bytes sagemaker_body_bytes = 6 * mib;
constexpr double sagemaker_seconds = 58;  // it gives up at 60, and tells the caller less

ServerLimits limits_while_loading() {
  ServerLimits limits = ServerLimits::within(ServerLimits::min_memory);
  limits.provisional = true;
  return limits;
}

}  // namespace

ApiServer::ApiServer(const ApiServerOptions& options, const Transport& transport)
    : access_(options.host, options.api_key, options.no_auth || options.sagemaker),
      state_(options.state_dir),
      files_(state_.path() / "files"),
      batches_(state_.path(), files_),
      service_(transport, options.max_concurrency),
      router_(routes(options), access_, service_.metrics()),
      server_(options.host, options.port, router_, limits_while_loading()) {
  server_.start();
  note("listening on {}", server_.url());
}

void ApiServer::serve(const Served& served, const std::function<bool()>& should_drain) {
  server_.set_limits(ServerLimits::within(RequestMemory{served.plan.request_memory}.intake()));
  service_.open(served);
  batches_.start(served);
  note("ready at {}", server_.url());
  wait_for(should_drain);

  service_.drain();
  batches_.stop();
  if (!service_.idle() && !service_.failure()) note("draining: finishing the requests under way");
  wait_for([&] { return service_.idle(); });
  service_.stop_compiling();
  if (!service_.failure()) return server_.stop(time_to_send_last_replies);
  std::this_thread::sleep_for(time_to_report_failure);  // so that /health can tell why
  server_.stop(time_to_report_failure);
}

void ApiServer::wait_for(const std::function<bool()>& condition) {
  constexpr int turns_a_second = 20;
  for (int turn = 0; !condition() && !service_.failure(); ++turn %= turns_a_second) {
    std::this_thread::sleep_for(1000ms / turns_a_second);
    if (turn != 0) continue;
    if (const auto lost = failure_of([&] { state_.check(); })) {
      batches_.stop();
      service_.stop_compiling();
      server_.stop({});
      lost->raise();
    }
    if (const auto stuck = failure_of([&] { batches_.remove_expired_files(); })) {
      warn("cannot delete an expired file: {}", stuck->reason);
    }
  }
}

Routes ApiServer::routes(const ApiServerOptions& options) {
  Routes routes;
  add_status_routes(routes, service_, batches_, access_);
  add_openai_routes(routes, service_);
  add_batch_routes(routes, service_, files_, batches_);
  add_translate_routes(routes, service_, access_);
  add_tgi_routes(routes, service_);
  add_token_routes(routes, service_);
  const auto invocations = std::ranges::find(routes, "/invocations", &Route::path);
  invocations->body_limit = sagemaker_body_bytes;
  if (!options.sagemaker) return routes;
  invocations->time_limit = seconds_variable("SPILLWAY_INVOCATION_TIMEOUT", sagemaker_seconds, 1);
  // SageMaker checks its callers and passes no key on, but the image may be running elsewhere.
  if (options.api_key.empty() && !options.no_auth) {
    std::erase_if(routes, [](const Route& route) {
      return route.path != "/ping" && route.path != "/invocations";
    });
  }
  return routes;
}

}  // namespace spillway
