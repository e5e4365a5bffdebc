#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/requests/request.h"
#include "runtime/placement_options.h"

// The command line, parsed and not yet interpreted.
namespace spillway {

struct ModelOptions {
  std::string model;
  PlacementOptions placement;
  Request defaults;
  std::string defaults_json = "{}";  // the same, as request fields
};

struct RunOptions : ModelOptions {
  std::optional<std::string> text;
};

struct BatchOptions : ModelOptions {
  std::filesystem::path input;
  std::filesystem::path output;
  std::filesystem::path trace;
  std::string output_key = "output";
  bool overwrite = false;
  bool retry_failed = false;
  bool dry_run = false;
};

struct ServeOptions : ModelOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::filesystem::path state_dir;
  int max_concurrency = 0;  // 0 is the default
  int max_context = 0;
  bool no_auth = false;
  bool sagemaker = false;
};

struct PlanOptions : ModelOptions {
  std::filesystem::path cluster;
  std::filesystem::path html;
  bool json = false;
  // What to plan for; 0 is the default.
  int requests = 0;
  int prompt_tokens = 0;
  int answer_tokens = 0;
};

struct DoctorOptions {
  PlacementOptions placement;
};

struct ConvertOptions {
  std::string model;
  std::filesystem::path output;
  std::string max_shard_size = "5GB";
  std::string dtype = "auto";
};

// --help or --version.
struct PrintText {
  std::string text;
};

using Command = std::variant<RunOptions, BatchOptions, ServeOptions, PlanOptions, DoctorOptions,
                             ConvertOptions, PrintText>;

Command parse_command_line(int count, const char* const* words);

}  // namespace spillway
