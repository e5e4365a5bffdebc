#pragma once

#include "server/access.h"
#include "server/metrics.h"
#include "server/routes.h"
#include "server/server.h"

namespace spillway {

// Authenticates requests and routes them.
class Router : public HttpHandler {
 public:
  Router(Routes routes, const Access& access, Metrics& metrics);

  Intake admit(const HttpRequest& head) override;
  HttpReply describe(const HttpRequest& head, const HttpError& error) override;
  void record(const HttpRequest& head, int status) override;

 private:
  const Route* find(const HttpRequest& head) const;
  std::string methods_of(std::string_view path) const;

  Routes routes_;
  const Access& access_;
  Metrics& metrics_;
};

}  // namespace spillway
