#include "server/metrics.h"

#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>

namespace spillway {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

prometheus::Histogram& add_latency(prometheus::Registry& registry, const char* name,
                                   const char* help) {
  const prometheus::Histogram::BucketBoundaries seconds{0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1,
                                                        3,     10,    30,   100,  300, 1000};
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, seconds);
}

prometheus::ClientMetric sample(double value) {
  prometheus::ClientMetric metric;
  metric.counter.value = metric.gauge.value = value;
  return metric;
}

MetricFamily gauge(const char* name, const char* help, std::int64_t value) {
  return {name, help, MetricType::Gauge, {sample(static_cast<double>(value))}};
}

MetricFamily counter(const char* name, const char* help, std::int64_t value) {
  return {name, help, MetricType::Counter, {sample(static_cast<double>(value))}};
}

MetricFamily by_rank(const char* name, const char* help, const std::vector<RankTime>& ranks,
                     double RankTime::* seconds) {
  MetricFamily family{name, help, MetricType::Counter, {}};
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    family.metric.push_back(sample(ranks[rank].*seconds));
    family.metric.back().label = {{"rank", std::to_string(rank)}};
  }
  return family;
}

std::vector<MetricFamily> engine_families(const EngineStats& engine) {
  return {gauge("spillway_requests_waiting", "Requests in the queue", engine.waiting),
          gauge("spillway_requests_running", "Requests being answered", engine.running),
          gauge("spillway_cache_tokens", "KV cache capacity, in tokens", engine.cache_slots),
          gauge("spillway_cache_tokens_used", "KV cache tokens held by running requests",
                engine.cache_slots_used),
          counter("spillway_steps_total", "Steps through the model", engine.steps),
          counter("spillway_preemptions_total",
                  "Preemptions: times a request lost its KV cache to an earlier one",
                  engine.preemptions),
          counter("spillway_prompt_tokens_total", "Prompt tokens", engine.prompt_tokens),
          counter("spillway_reused_prompt_tokens_total", "Prompt tokens found by prefix caching",
                  engine.reused_prompt_tokens),
          counter("spillway_generated_tokens_total", "Generated tokens", engine.generated_tokens),
          by_rank("spillway_rank_compute_seconds_total", "Time computing", engine.ranks,
                  &RankTime::compute),
          by_rank("spillway_rank_disk_wait_seconds_total", "Time waiting for paged weights",
                  engine.ranks, &RankTime::disk_wait),
          by_rank("spillway_rank_link_wait_seconds_total", "Time waiting for other ranks",
                  engine.ranks, &RankTime::link_wait)};
}

}  // namespace

struct Metrics::Series {
  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& requests =
      prometheus::BuildCounter()
          .Name("spillway_http_requests_total")
          .Help("Requests by route and status; 499 is a client that left")
          .Register(registry);
  prometheus::Histogram& first_token = add_latency(registry, "spillway_first_token_seconds",
                                                   "From a stream's request to its first token");
  prometheus::Histogram& answer =
      add_latency(registry, "spillway_request_seconds", "From a request to its whole answer");
};

Metrics::Metrics() : series_(std::make_unique<Series>()) {}
Metrics::~Metrics() = default;

void Metrics::count_request(const std::string& route, int status) {
  series_->requests.Add({{"route", route}, {"status", std::to_string(status)}}).Increment();
}

void Metrics::time_first_token(double seconds) { series_->first_token.Observe(seconds); }
void Metrics::time_answer(double seconds) { series_->answer.Observe(seconds); }

std::string Metrics::text(const EngineStats& engine) const {
  const prometheus::TextSerializer serializer;
  return serializer.Serialize(engine_families(engine)) +
         serializer.Serialize(series_->registry.Collect());
}

}  // namespace spillway
