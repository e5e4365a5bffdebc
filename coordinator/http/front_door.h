#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "coordinator/http/access.h"
#include "coordinator/http/batch_queue.h"
#include "coordinator/http/file_store.h"
#include "coordinator/http/router.h"
#include "coordinator/http/server.h"
#include "coordinator/http/service.h"
#include "coordinator/http/state_folder.h"

namespace spillway {

struct FrontDoorOptions {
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
class FrontDoor {
 public:
  FrontDoor(const FrontDoorOptions& options, const Transport& transport);

  BatchQueue& batches() { return batches_; }

  // Answers until `should_drain` says so and the requests under way have finished, or until the
  // engine fails. The door is then closed for good.
  void serve(const Served& served, const std::function<bool()>& should_drain);

 private:
  // Until `condition` holds or the engine fails.
  void wait_for(const std::function<bool()>& condition);
  Routes routes(const FrontDoorOptions& options);

  Access access_;
  StateFolder state_;
  FileStore files_;
  BatchQueue batches_;
  Service service_;
  Router router_;
  HttpServer server_;
};

}  // namespace spillway
