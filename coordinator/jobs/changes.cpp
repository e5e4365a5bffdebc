#include "coordinator/jobs/changes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <xxhash.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "model/checkpoint/checkpoint.h"
#include "model/fingerprint.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

void add_request_flags(const std::string& defaults_json, JobSettings& settings) {
  const Json defaults = parse_json(defaults_json, "the request defaults");
  for (const auto& field : defaults.items()) {
    std::string flag = field.key() == "source_lang"   ? "from"
                       : field.key() == "target_lang" ? "to"
                                                      : field.key();
    std::ranges::replace(flag, '_', '-');
    settings["--" + flag] = field.value().dump();
  }
}

void add_configs_and_tokenizer(const fs::path& folder, JobSettings& settings) {
  for (const fs::path& path : fs::directory_iterator(folder)) {
    const std::string name = path.filename();
    if (!is_companion_file(name) || !fs::is_regular_file(path)) continue;
    const std::string contents = read_file(path);
    settings["the model's " + name] = std::to_string(XXH3_64bits(contents.data(), contents.size()));
  }
}

std::string value_of(const JobSettings& settings, const std::string& name) {
  const auto found = settings.find(name);
  return found == settings.end() ? "unset" : found->second;
}

std::optional<std::string> changed_input(const JobRecord& before, const JobRecord& now,
                                         const Input& input, const JobState& state, bool retrying) {
  if (before.rows != now.rows) {
    return fmt::format("the input had {} rows and now has {}", before.rows, now.rows);
  }
  if (before.input_hash == now.input_hash) return std::nullopt;

  std::uint64_t corrected_hash = before.input_hash;
  Input::Reader reader(input);
  for (auto saved = state.rows_from(0); const auto finished = saved.next();) {
    Row row = reader.next().value();
    while (row.index < finished->index) row = reader.next().value();
    if (row.hash() == finished->input_hash) continue;
    if (!finished->failed()) return fmt::format("line {} of the input changed", row.line);
    corrected_hash += row.hash() - finished->input_hash;
  }
  if (corrected_hash != now.input_hash) return "the input changed, in rows that have yet to run";
  if (!retrying) return "the input changed in rows that failed, which --retry-failed would run";
  return std::nullopt;
}

}  // namespace

JobSettings settings_of(const JobSpec& spec, const RowFormat& format, const Model& model) {
  const bool text_rows =
      format.kind == RowFormat::Kind::text || format.kind == RowFormat::Kind::text_to_json;
  JobSettings settings{{"the contents of the model's weight files", fingerprint_weights(model)},
                       {"the input's format", text_rows ? "text" : "JSON Lines"},
                       {"the field that errors go in", format.error_key},
                       {"--max-context (or the model's own)", std::to_string(model.context)},
                       {"--output-key", format.output_key}};
  if (spec.defaults.truncate) settings["--truncate"] = "set";
  if (!spec.defaults.split_sentences) settings["--no-sentence-split"] = "set";
  add_request_flags(spec.defaults_json, settings);
  add_configs_and_tokenizer(model.folder, settings);
  return settings;
}

std::vector<std::string> changed_settings(const JobSettings& before, const JobSettings& now,
                                          bool retrying) {
  JobSettings either = before;
  either.insert(now.begin(), now.end());
  std::vector<std::string> changes;
  for (const auto& [name, ignored] : either) {
    const std::string was = value_of(before, name);
    const std::string is = value_of(now, name);
    if (was == is || (retrying && name == "--truncate" && was == "unset")) continue;
    // The values of other settings are hashes.
    changes.push_back(name.starts_with("--") ? fmt::format("{} was {} and is now {}", name, was, is)
                                             : name + " changed");
  }
  return changes;
}

void refuse_changes(const JobSpec& spec, const JobRecord& before, const JobRecord& now,
                    const Input& input, const JobState& state) {
  auto changes = changed_settings(before.settings, now.settings, spec.retry_failed);
  if (auto change = changed_input(before, now, input, state, spec.retry_failed)) {
    changes.push_back(std::move(*change));
  }
  if (changes.empty()) return;
  refuse(
      "cannot resume the job that writes {}: {}. Run it as it was begun, choose another output, or "
      "start again with --overwrite",
      spec.output.string(), fmt::join(changes, "; "));
}

}  // namespace spillway
