#include "model/hub.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "model/checkpoint/checkpoint.h"
#include "model/hub/cache.h"
#include "model/hub/client.h"
#include "model/hub/download.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

constexpr Bytes max_listing_size = 16 * mib;

// Letters, digits and "-_." in parts between slashes, as the Hub allows in names and revisions.
bool is_hub_word(const std::string& word) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("-_./").find(c) != std::string_view::npos;
  };
  return stays_inside(word) && !word.starts_with('.') && std::ranges::all_of(word, allowed);
}

bool lists(const Revision& revision, std::string_view file) {
  return std::ranges::count(revision.files, file) > 0;
}

// One model on the Hub, and its copy in the cache.
class Repository {
 public:
  Repository(std::string name, std::string ref, Fetch what)
      : name_(std::move(name)), ref_(std::move(ref)), what_(what), cache_(settings_.cache, name_) {}

  Revision resolve(const RecordedCommit& recorded) {
    const std::string commit = recorded ? recorded() : "";
    if (!is_commit(commit)) return resolve_latest();
    Revision earlier{commit};
    if (is_cached(earlier)) return earlier;
    if (!settings_.offline && list_files(commit, earlier).failure.empty()) return earlier;
    // If that commit is gone, the latest may have the same contents. The caller compares them.
    return resolve_latest();
  }

  fs::path locate(Revision revision) {
    if (revision.commit.empty()) revision = resolve_latest();
    const bool was_cached = is_cached(revision);
    if (!was_cached && settings_.offline) refuse_uncached(revision, "HF_HUB_OFFLINE is set");
    if (!was_cached && revision.files.empty()) {
      const std::string commit = revision.commit;
      if (const auto reply = list_files(commit, revision); !reply.failure.empty()) {
        refuse_uncached({commit}, fmt::format("{} gave: {}", settings_.endpoint, reply.failure));
      }
    }
    try {
      if (!revision.files.empty() && !settings_.offline) download(revision);
    } catch (const std::runtime_error& error) {
      if (!was_cached) throw;
      note("using the cached {} as it is: {}", name_, error.what());
    }
    return cache_.snapshot(revision.commit);
  }

 private:
  HubClient& client() { return client_ ? *client_ : client_.emplace(settings_); }

  bool is_cached(const Revision& revision) const {
    return !revision.commit.empty() && !cache_.lacking(revision, what_);
  }

  [[noreturn]] void refuse_uncached(const Revision& revision, std::string_view obstacle) const {
    const fs::path snapshot = cache_.snapshot(revision.commit);
    const std::string file = cache_.lacking(revision, what_).value_or("");
    if (file == "config.json" || (!is_companion_file(file) && file != adapter_config_name)) {
      refuse("{}{} is neither a folder nor in the cache ({}), and {}", name_,
             revision.commit.empty() ? "" : " at commit " + revision.commit,
             settings_.cache.string(), obstacle);
    }
    refuse(
        "the cache neither holds {} of {} nor records that there is none, and {}. Run once with "
        "access to the Hub, or, if the model has no such file, name the folder {}",
        file, name_, obstacle, snapshot.string());
  }

  Revision resolve_latest() {
    Revision cached{cache_.read_ref(ref_)};
    if (settings_.offline) {
      if (!is_cached(cached)) refuse_uncached(cached, "HF_HUB_OFFLINE is set");
      return cached;
    }
    Revision latest{.is_latest = true};
    const HubClient::Reply reply = list_files(ref_, latest, /*retry=*/!is_cached(cached));
    const std::string failure = fmt::format("{} gave: {}", settings_.endpoint, reply.failure);
    const bool is_listed = reply.failure.empty();
    if (is_listed && (latest.commit == cached.commit || is_cached(latest))) return latest;
    if (is_cached(cached)) {
      const std::optional<std::string> obstacle = is_listed ? obstacle_to(latest) : failure;
      if (!obstacle) return latest;
      note("using the cached {}, since {}", name_, *obstacle);
      return cached;
    }
    if (is_listed) return latest;
    if (!cached.commit.empty()) {
      refuse_uncached(cached, failure + (reply.is_denied() ? " (is HF_TOKEN set?)" : ""));
    }
    if (reply.may_pass()) {
      refuse("{} is not a folder, and {} cannot be reached: {}", name_, settings_.endpoint,
             reply.failure);
    }
    refuse("{} is neither a folder nor a model on {} ({}); if it is private or gated, set HF_TOKEN",
           name_, settings_.endpoint, reply.failure);
  }

  // Why a revision cannot be downloaded. The Hub lists a gated model's files to everyone.
  std::optional<std::string> obstacle_to(const Revision& revision) {
    if (!cache_.is_writable()) return "the cache is read-only";
    const HubClient::Reply reply = client().head(path_of(revision, "config.json"));
    if (!reply.is_denied()) return std::nullopt;
    return fmt::format("{} gave: {}", settings_.endpoint, reply.failure);
  }

  // Sets the revision's commit and files.
  HubClient::Reply list_files(const std::string& ref, Revision& revision, bool retry = true) {
    const std::string path =
        fmt::format("/api/models/{}/revision/{}", name_, HubClient::escape(ref));
    std::string body;
    const auto append = [&](Bytes offset, std::string_view bytes) {
      if (offset > max_listing_size) refuse("the list of files of {} is too long", name_);
      body.resize(offset);
      body += bytes;
    };
    // An unreachable Hub is not waited for, since the name may be a misspelt folder's.
    const auto is_busy = [&](const HubClient::Reply& reply) {
      return retry && reply.status >= 400;
    };
    HubClient::Reply reply = persist([&] { return client().get(path, {}, append); }, 0, is_busy);
    if (!reply.failure.empty()) return reply;
    try {
      const Json listing = parse_json(body, "the reply");
      revision.commit = listing.at("sha");
      for (const Json& file : listing.at("siblings"))
        revision.files.push_back(file.at("rfilename"));
    } catch (const std::exception&) {
      revision.commit.clear();
    }
    if (!is_commit(revision.commit) || (is_commit(ref) && revision.commit != ref)) {
      reply.failure = "its reply is not a list of the model's files";
    } else if (lists(revision, adapter_config_name)) {
      refuse_adapter(name_);
    } else if (!lists(revision, "config.json")) {
      refuse("{} is not a model: it has no config.json", name_);
    }
    return reply;
  }

  void download(const Revision& revision) {
    for (const std::string& file : revision.files) {
      const bool wanted = what_ == Fetch::everything || file.ends_with("config.json");
      if (wanted && is_companion_file(file)) fetch(revision, file);
    }
    cache_.record_absent_files(revision);
    if (what_ == Fetch::everything) fetch_weights(revision);

    // A snapshot without weights does not displace one that may have them.
    const std::string before = cache_.read_ref(ref_);
    const bool moves = before.empty() || (what_ == Fetch::everything && before != revision.commit);
    if (moves && revision.is_latest) cache_.write_ref(ref_, revision.commit);
  }

  void fetch_weights(const Revision& revision) {
    const auto* found = std::ranges::find_if(
        checkpoint_names, [&](std::string_view name) { return lists(revision, name); });
    if (found == checkpoint_names.end()) {
      refuse("{} has no weights in safetensors or PyTorch files", name_);
    }
    const std::string first(*found);
    fetch(revision, first);
    if (!is_index(first)) return;
    for (const auto& [shard, tensors] : read_index(cache_.snapshot(revision.commit) / first)) {
      fetch(revision, shard);
    }
  }

  std::string path_of(const Revision& revision, const fs::path& file) const {
    std::string path = fmt::format("/{}/resolve/{}", name_, revision.commit);
    for (const fs::path& part : file) path += "/" + HubClient::escape(part.native());
    return path;
  }

  void fetch(const Revision& revision, const std::string& file) {
    const fs::path link = cache_.snapshot(revision.commit) / file;
    if (fs::exists(link)) return;
    const RemoteFile remote = look_up_file(client(), name_ + "/" + file, path_of(revision, file));

    const fs::path blob = cache_.blobs() / remote.etag;
    for (const fs::path& folder : {cache_.locks(), blob.parent_path(), link.parent_path()}) {
      fs::create_directories(folder);
    }
    download_file(client(), remote, blob, cache_.locks());
    // By a rename: the link may point at a blob that was deleted, or be made by others meanwhile.
    const fs::path new_link = temporary_name(link);
    fs::create_symlink(blob.lexically_relative(link.parent_path()), new_link);
    fs::rename(new_link, link);
    sync_folder(link.parent_path());
  }

  const HubSettings settings_ = read_hub_settings();
  std::string name_;
  std::string ref_;  // a branch, a tag or a commit
  Fetch what_;
  RepositoryCache cache_;
  std::optional<HubClient> client_;
};

bool is_folder(const std::string& model) {
  std::error_code unreadable;
  if (fs::is_directory(model, unreadable)) return true;
  if (model.ends_with(".gguf"))
    refuse("{} is a GGUF file; Spillway reads safetensors and PyTorch checkpoints", model);
  if (fs::exists(model, unreadable)) refuse("{} is a file; name the model's folder instead", model);
  return false;
}

auto with_repository(const std::string& model, Fetch what, const auto& use) {
  const auto at = model.find('@');
  const std::string name = model.substr(0, at);
  const std::string ref = at == std::string::npos ? "main" : model.substr(at + 1);
  if (!is_hub_word(name) || std::ranges::count(name, '/') > 1 || !is_hub_word(ref)) {
    refuse("there is no model folder '{}'", model);
  }
  try {
    return use(Repository(name, ref, what));
  } catch (const fs::filesystem_error& error) {
    refuse("cannot keep {} in the cache: {}: {}; set HF_HOME to another folder", name,
           error.path1().string(), error.code().message());
  }
}

}  // namespace

Revision resolve_revision(const std::string& model, const RecordedCommit& recorded) {
  if (is_folder(model)) return {};
  return with_repository(model, Fetch::everything,
                         [&](Repository repository) { return repository.resolve(recorded); });
}

fs::path locate_model(const std::string& model, Fetch what, const Revision& revision) {
  if (is_folder(model)) return model;
  return with_repository(model, what,
                         [&](Repository repository) { return repository.locate(revision); });
}

std::string commit_of(const fs::path& folder) {
  const std::string name = folder.filename();
  return folder.parent_path().filename() == "snapshots" && is_commit(name) ? name : "";
}

}  // namespace spillway
