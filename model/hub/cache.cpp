#include "model/hub/cache.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/file.h"
#include "base/python_json.h"
#include "model/checkpoint/checkpoint.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// A model runs without these, but with other defaults. So each must be there, or known not to
// exist.
constexpr std::array<std::string_view, 3> default_setters{
    "generation_config.json", "tokenizer_config.json", "chat_template.jinja"};

Json read_if_present(const fs::path& path) {
  return fs::exists(path) ? read_python_json(path) : Json();
}

// Whether other files of the snapshot say all that this one would.
bool is_redundant(const fs::path& snapshot, std::string_view file) {
  const auto has_setting = [&](const char* config, const char* key) {
    const Json settings = read_if_present(snapshot / config);
    return !field(settings, key).is_null() && field(settings, key) != false;
  };
  if (file.starts_with("chat_template.")) {
    return fs::exists(snapshot / "chat_template.jinja") ||
           has_setting("tokenizer_config.json", "chat_template") ||
           has_setting("config.json", "is_encoder_decoder");
  }
  if (!fs::exists(snapshot / "tokenizer.json") || file.ends_with("config.json")) return false;
  return file != "special_tokens_map.json" || has_setting("tokenizer_config.json", "eos_token");
}

std::optional<std::string> lacking_weights(const fs::path& snapshot) {
  const auto* first = std::ranges::find_if(
      checkpoint_names, [&](std::string_view name) { return fs::exists(snapshot / name); });
  if (first == checkpoint_names.end()) return "the weights";
  if (!is_index(*first)) return std::nullopt;
  for (const auto& [shard, tensors] : read_index(snapshot / *first)) {
    if (!fs::exists(snapshot / shard)) return shard;
  }
  return std::nullopt;
}

}  // namespace

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

RepositoryCache::RepositoryCache(const fs::path& cache, const std::string& name) {
  std::string folder = "models--" + name;
  if (const auto slash = folder.find('/'); slash != std::string::npos) {
    folder.replace(slash, 1, "--");
  }
  folder_ = cache / folder;
  locks_ = cache / ".locks" / folder;
}

bool RepositoryCache::is_writable() const { return ::access(blobs().c_str(), W_OK) == 0; }

std::string RepositoryCache::read_ref(const std::string& name) const {
  const fs::path ref = folder_ / "refs" / name;
  const std::string commit = fs::exists(ref) ? read_file(ref) : name;
  return is_commit(commit) ? commit : "";
}

void RepositoryCache::write_ref(const std::string& name, const std::string& commit) const {
  const fs::path ref = folder_ / "refs" / name;
  fs::create_directories(ref.parent_path());
  write_file_atomically(ref, commit);
}

void RepositoryCache::record_absent_files(const Revision& revision) const {
  const fs::path records = folder_ / ".no_exist" / revision.commit;
  for (const std::string_view file : default_setters) {
    if (std::ranges::count(revision.files, file) > 0 || fs::exists(records / file)) continue;
    fs::create_directories(records);
    const File record(records / file, O_WRONLY | O_CREAT);
  }
}

std::optional<std::string> RepositoryCache::lacking(const Revision& revision, Fetch what) const {
  const fs::path folder = snapshot(revision.commit);
  if (!fs::exists(folder / "config.json")) return "config.json";
  if (what == Fetch::config_only) return std::nullopt;
  if (auto file = lacking_weights(folder)) return file;
  return lacking_companion(revision);
}

std::optional<std::string> RepositoryCache::lacking_companion(const Revision& revision) const {
  std::vector<std::string> files = revision.files;
  if (files.empty()) {
    const Json tree = read_if_present(folder_ / "trees" / (revision.commit + ".json"));
    for (const auto& file : field(tree, "files").items()) files.push_back(file.key());
  }
  if (files.empty()) {
    for (const std::string_view file : default_setters) {
      if (!fs::exists(folder_ / ".no_exist" / revision.commit / file)) files.emplace_back(file);
    }
  }
  const fs::path folder = snapshot(revision.commit);
  for (const std::string& file : files) {
    const bool matters = is_companion_file(file) || file == adapter_config_name;
    if (matters && !fs::exists(folder / file) && !is_redundant(folder, file)) return file;
  }
  return std::nullopt;
}

}  // namespace spillway
