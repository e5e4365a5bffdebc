#pragma once

#include <memory>
#include <string>

#include "coordinator/engine.h"

namespace spillway {

class Metrics {
 public:
  Metrics();
  ~Metrics();

  void count_request(const std::string& route, int status);
  void time_first_token(double seconds);
  void time_answer(double seconds);

  // Prometheus's text format.
  std::string text(const EngineStats& engine) const;

 private:
  struct Series;
  std::unique_ptr<Series> series_;
};

}  // namespace spillway
