#include "coordinator/http/front_door.h"

#include <chrono>
#include <thread>

#include "base/log.h"

namespace spillway {
namespace {

using std::chrono_literals::operator""ms;
using std::chrono_literals::operator""s;

// After a failure the process has only a few seconds left.
constexpr auto time_to_report_failure = 1s;
constexpr auto time_to_send_last_replies = 30s;

}  // namespace

FrontDoor::FrontDoor(const FrontDoorOptions& options, const Transport& transport)
    : access_(options.host, options.api_key, options.no_auth),
      state_(options.state_dir),
      files_(state_.path() / "files"),
      batches_(state_.path(), files_),
      service_(transport, options.max_concurrency),
      router_(routes(), access_, service_.metrics()),
      server_(options.host, options.port, router_) {
  server_.start();
  note("listening on {}", server_.url());
}

void FrontDoor::serve(const Served& served, const std::function<bool()>& should_drain) {
  const auto wait_for = [&](const std::function<bool()>& condition) {
    while (!condition() && !service_.failure()) std::this_thread::sleep_for(50ms);
  };
  service_.open(served);
  batches_.start(served);
  note("ready at {}", server_.url());
  wait_for(should_drain);

  service_.drain();
  batches_.stop();
  if (!service_.idle() && !service_.failure()) note("draining: finishing the requests under way");
  wait_for([&] { return service_.idle(); });
  if (!service_.failure()) return server_.stop(time_to_send_last_replies);
  std::this_thread::sleep_for(time_to_report_failure);  // so that /health can tell why
  server_.stop(time_to_report_failure);
}

Routes FrontDoor::routes() {
  Routes routes;
  add_status_routes(routes, service_, batches_);
  add_openai_routes(routes, service_);
  add_batch_routes(routes, service_, files_, batches_);
  add_translate_routes(routes, service_, access_);
  add_tgi_routes(routes, service_);
  add_token_routes(routes, service_);
  return routes;
}

}  // namespace spillway
