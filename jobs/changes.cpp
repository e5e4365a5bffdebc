#include "jobs/changes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/python_json.h"
#include "jobs/output.h"
#include "model/fingerprint.h"
#include "model/hub.h"
#include "model/identity.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr const char* weights_setting = "the contents of the model's weight files";
constexpr const char* context_setting = "--max-context (or the model's own)";
constexpr const char* chunks_setting = "the model's chunked attention";
// The model's name follows. It is never compared: another commit may have the same contents.
constexpr const char* commit_setting = "the Hub commit of ";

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

void add_identity(const Model& model, JobSettings& settings) {
  settings[weights_setting] = fingerprint_weights(model) + " " + digest_weights(model);
  for (const auto& [name, digest] : digest_companion_files(model.folder)) {
    settings["the model's " + name] = digest;
  }
  const Json config = read_python_json(model.folder / "config.json");
  for (const char* key : {"attention_chunk_size", "dual_chunk_attention_config"}) {
    if (!field(config, key).is_null()) settings[chunks_setting] = "set";
  }
  if (const std::string commit = commit_of(model.folder); !commit.empty()) {
    settings[commit_setting + model.name] = commit;
  }
}

std::string value_of(const JobSettings& settings, const std::string& name) {
  const auto found = settings.find(name);
  return found == settings.end() ? "unset" : found->second;
}

// Release 0.1.0 saved only the weights' fingerprint, knew nothing of tekken.json, and did not end
// the context at chunked attention. If what it saved is unchanged, the rest is taken from the model
// as it is now, and saved with the next run.
JobSettings upgraded(JobSettings before, const JobSettings& now) {
  const std::string fingerprint = value_of(before, weights_setting);
  if (!value_of(now, weights_setting).starts_with(fingerprint + " ")) return before;
  for (const char* name : {weights_setting, "the model's tekken.json", chunks_setting}) {
    if (now.contains(name)) before[name] = now.at(name);
  }
  if (now.contains(chunks_setting)) before[context_setting] = now.at(context_setting);
  return before;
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
  if (!retrying) return "the input changed in rows that failed";
  return std::nullopt;
}

}  // namespace

JobSettings settings_of(const JobSpec& spec, const RowFormat& format, const Model& model) {
  const bool text_rows =
      format.kind == RowFormat::Kind::text || format.kind == RowFormat::Kind::text_to_json;
  JobSettings settings{{"the input's format", text_rows ? "text" : "JSON Lines"},
                       {"the field that errors go in", format.error_key},
                       {context_setting, std::to_string(model.context)},
                       {"--output-key", format.output_key}};
  if (spec.defaults.truncate) settings["--truncate"] = "set";
  if (!spec.defaults.split_sentences) settings["--no-sentence-split"] = "set";
  if (text_rows && spec.defaults.chat == true) settings["--chat"] = "set";
  if (spec.defaults.system) settings["--system"] = json_text(*spec.defaults.system);
  add_request_flags(spec.defaults_json, settings);
  if (!is_stream(spec.output)) add_identity(model, settings);  // a stream is never resumed
  return settings;
}

std::string recorded_commit(const JobSettings& settings, const std::string& model) {
  const auto found = settings.find(commit_setting + model);
  return found == settings.end() ? "" : found->second;
}

std::string recorded_commit(const fs::path& output, const std::string& model) {
  if (is_stream(output) || !fs::is_regular_file(Job::state_path(output))) return {};
  const auto record = JobState(Job::state_path(output)).record();
  return record ? recorded_commit(record->settings, model) : "";
}

std::vector<std::string> changed_settings(const JobSettings& saved, const JobSettings& now,
                                          bool retrying) {
  const JobSettings before = upgraded(saved, now);
  JobSettings either = before;
  either.insert(now.begin(), now.end());
  std::vector<std::string> changes;
  for (const auto& [name, ignored] : either) {
    if (name.starts_with(commit_setting)) continue;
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
  const auto list_changes = [&](bool retrying) {
    auto changes = changed_settings(before.settings, now.settings, retrying);
    if (auto change = changed_input(before, now, input, state, retrying)) {
      changes.push_back(std::move(*change));
    }
    return changes;
  };
  const std::vector<std::string> changes = list_changes(spec.retry_failed);
  if (changes.empty()) return;
  if (list_changes(true).empty()) {
    refuse(
        "cannot resume the job that writes {}: {}. Add --retry-failed to run the failed rows again",
        spec.output.string(), fmt::join(changes, "; "));
  }
  refuse(
      "cannot resume the job that writes {}: {}. Run it as it was begun, choose another output, or "
      "start again with --overwrite",
      spec.output.string(), fmt::join(changes, "; "));
}

}  // namespace spillway
