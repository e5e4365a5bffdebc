#pragma once

#include <filesystem>
#include <fstream>
#include <string_view>

#include "program/step.h"
#include "transport/transport.h"

namespace spillway {

// A timeline of every rank in the Trace Event format, which Perfetto opens. It is written as the
// run goes, and Perfetto also reads one that a kill left unclosed.
class Trace {
 public:
  Trace(const std::filesystem::path& path, const Transport& transport);
  ~Trace();

  void add(Rank rank, const StageTiming& timing);

 private:
  void write(std::string_view event);

  std::filesystem::path path_;
  std::ofstream file_;
  double origin_;  // seconds since 1970
  std::string_view separator_ = "[\n";
};

// Whether the file starts as a Trace writes it.
bool is_trace(const std::filesystem::path& path);

}  // namespace spillway
