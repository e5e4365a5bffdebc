// Health, metrics, the plan and the page that shows them.
#include <array>
#include <nlohmann/json.hpp>

#include "server/access.h"
#include "server/assets.h"
#include "server/batch_queue.h"
#include "server/routes.h"
#include "server/service.h"

namespace spillway {
namespace {

// Several missed heartbeats, and well short of the silence that ends the run.
constexpr double suspicious_silence = 5;
constexpr std::size_t batches_shown = 20;

// No script but the page's own runs, whatever text reaches it, and no other page can frame it.
constexpr const char* page_policy =
    "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'unsafe-inline'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const char* name_of(Service::State state) {
  return std::array{"loading", "ready", "draining", "failed"}[static_cast<std::size_t>(state)];
}

Json health_json(const Service& service) {
  const Transport& transport = service.transport();
  const Service::State state = service.state();
  Json health = {{"status", name_of(state)}};
  if (const auto reason = service.failure()) health["error"] = *reason;
  for (Rank rank = 0; rank < transport.size(); ++rank) {
    const double silence = transport.silent_seconds(rank);
    const bool silent = silence > suspicious_silence;
    if (silent && state == Service::State::ready) health["status"] = "degraded";
    health["ranks"].push_back({{"rank", rank},
                               {"host", transport.host(rank)},
                               {"status", silent ? "silent" : name_of(state)},
                               {"silent_seconds", silence}});
  }
  return health;
}

Json status_json(const Service& service, Json batches) {
  Json status = health_json(service);
  if (service.state() == Service::State::loading) return status;
  const EngineStats stats = service.stats();
  for (std::size_t rank = 0; rank < stats.ranks.size(); ++rank) {
    status["ranks"][rank].update(Json{{"compute_seconds", stats.ranks[rank].compute},
                                      {"disk_wait_seconds", stats.ranks[rank].disk_wait},
                                      {"link_wait_seconds", stats.ranks[rank].link_wait}});
  }
  status.update(Json{{"model", service.served().model.name},
                     {"waiting", stats.waiting},
                     {"running", stats.running},
                     {"cache_tokens", stats.cache_slots},
                     {"cache_tokens_used", stats.cache_slots_used},
                     {"generated_tokens", stats.generated_tokens},
                     {"batches", std::move(batches)}});
  return status;
}

void reply_text(const Call& call, const char* content_type, std::string text) {
  call.exchange->reply({.content_type = content_type,
                        .body = std::move(text),
                        .headers = {{"Content-Security-Policy", page_policy}}});
}

}  // namespace

void add_status_routes(Routes& routes, const Service& service, const BatchQueue& batches,
                       const Access& access) {
  constexpr const char* html = "text/html; charset=utf-8";
  const auto add_open = [&](const char* path, Handler handle, const char* method = "GET") {
    routes.push_back(
        {method, path, std::move(handle), {}, plain_error_reply, KeyIn::nowhere, true});
  };
  const auto add_asset = [&](const char* path, const char* type, std::string_view text) {
    add_open(path, [=](const Call& call) { reply_text(call, type, std::string(text)); });
  };
  const auto health = [&](const Call& call) {
    const Json body = health_json(service);
    call.reply(body, body.at("status") == "ready" ? 200 : 503);
  };
  add_open("/health", health);
  add_open("/ping", health);
  add_open("/ping", health, "POST");  // SageMaker may send either
  add_asset("/", html, assets::page_html);
  add_asset("/page.js", "text/javascript; charset=utf-8", assets::page_js);
  add_asset("/openapi.json", "application/json", assets::openapi_json);

  const auto add = [&](const char* path, Handler handle) {
    routes.push_back({"GET", path, std::move(handle)});
  };
  add("/status", [&](const Call& call) {
    const bool shown = access.may_use_storage(call.request);
    call.reply(
        status_json(service, shown ? batches.list({.limit = batches_shown}) : Json::array()));
  });
  add("/metrics", [&](const Call& call) {
    reply_text(call, "text/plain; version=0.0.4", service.metrics().text(service.stats()));
  });
  add("/plan", [&](const Call& call) {
    reply_text(call, "application/json", service.served().plan_json.get());
  });
  add("/plan/picture",
      [&](const Call& call) { reply_text(call, html, service.served().plan_picture.get()); });
}

}  // namespace spillway
