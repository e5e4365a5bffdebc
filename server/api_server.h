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

// Every HTTP API, on rank 0. It answers from the moment it is made, so that /health can report on
// the loading, and must outlive the engine.
class ApiServer {
 public:
  ApiServer(const ApiServerOptions& options, const Transport& transport);

  BatchQueue& batches() { return batches_; }

  // Answers until `should_drain` says so and the requests under way have finished, or until the
  // engine fails. The door is then closed for good.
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
