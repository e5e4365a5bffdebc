#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "server/access.h"
#include "server/batch_queue.h"
#include "server/file_store.h"
#include "server/router.h"
#include "server/server.h"
#include "server/service.h"
#include "server/state_folder.h"

namespace spillway {

struct ApiServerOptions {
  std::string host;
  int port = 0;
  std::string api_key;  // empty for none
  bool no_auth = false;
  std::filesystem::path state_dir;
  int max_concurrency = 0;
  bool sagemaker = false;
};

// Every HTTP API, on rank 0. It answers as soon as it is made, so that /health can report on
// loading, and it must outlive the engine.
class ApiServer {
 public:
  ApiServer(const ApiServerOptions& options, const Transport& transport);

  BatchQueue& batches() { return batches_; }

  // Serves until `should_drain` returns true and open requests have finished, or until the engine
  // fails. It then accepts no more requests.
  void serve(const Served& served, const std::function<bool()>& should_drain);

 private:
  // Until `condition` holds or the engine fails.
  void wait_for(const std::function<bool()>& condition);
  Routes routes(const ApiServerOptions& options);

  Access access_;
  StateFolder state_;
  FileStore files_;
  BatchQueue batches_;
  Service service_;
  Router router_;
  HttpServer server_;
};

}  // namespace spillway
