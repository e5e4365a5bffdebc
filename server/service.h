#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/engine.h"
#include "server/message.h"
#include "server/metrics.h"

namespace spillway {

// The model, once every rank has loaded it.
struct Served {
  const Model& model;
  const Tokenizer* tokenizer;  // may be null
  const Plan& plan;
  Engine& engine;
  const RequestPreparer& preparer;
  Request defaults;
  std::string defaults_json;
  std::shared_future<std::string> plan_json;
  std::shared_future<std::string> plan_picture;

  // The context length that both the model and the plan allow; with an encoder, that of a source.
  int context_length() const;

  // Refuses a checkpoint that has none.
  const Tokenizer& required_tokenizer() const;
};

// What an API does with the answers to one call.
struct Replier {
  // For streams. Runs on the engine's thread, with the index of the request.
  std::function<void(std::size_t request, const Completion& delta)> on_delta;
  // Runs on a handler thread, if every request succeeded. Otherwise the call is rejected.
  std::function<void(const std::vector<Answer>& answers)> on_answers;
};

// Admission control between every API and the engine. Thread-safe.
class Service {
 public:
  enum class State { loading, ready, draining, failed };

  Service(const Transport& transport, int max_concurrency);
  ~Service();

  // `served` must outlive the requests.
  void open(const Served& served);
  void drain();
  // Rejects the calls that wait for a constraint to compile, and waits for any that is compiling.
  void stop_compiling();

  State state() const;
  std::optional<std::string> failure() const;
  // Throws 503 while loading.
  const Served& served() const;
  EngineStats stats() const;
  const Transport& transport() const { return transport_; }
  Metrics& metrics() const { return *metrics_; }
  int max_concurrency() const { return max_concurrency_; }
  bool idle() const { return admitted_ == 0; }

  // Runs the requests of one call ahead of batch rows, and cancels them if the client leaves.
  // Throws 429 if they do not fit beside those already admitted, and 503 unless ready.
  void generate(const std::vector<Request>& requests, const std::shared_ptr<Exchange>& exchange,
                Replier replier);

 private:
  class Generation;
  struct Compilers;

  const Transport& transport_;
  const int max_concurrency_;
  std::unique_ptr<Metrics> metrics_ = std::make_unique<Metrics>();
  std::atomic<const Served*> served_ = nullptr;
  std::atomic<bool> draining_ = false;
  std::atomic<int> admitted_ = 0;
  std::atomic<Bytes> waiting_bytes_ = 0;  // of calls that have yet to be given memory
  std::unique_ptr<Compilers> compilers_;
};

}  // namespace spillway
