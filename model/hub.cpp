#include "model/hub.h"

#include <fcntl.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/disk.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"
#include "model/checkpoint/checkpoint.h"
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

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// One model in the cache, laid out as huggingface_hub does: blobs/ETAG holds a file's bytes,
// snapshots/COMMIT/NAME links to it, and refs/REVISION names a commit.
class Repository {
 public:
  Repository(std::string name, std::string revision, Fetch what)
      : name_(std::move(name)), revision_(std::move(revision)), what_(what) {
    std::string folder = "models--" + name_;
    if (const auto slash = folder.find('/'); slash != std::string::npos) {
      folder.replace(slash, 1, "--");
    }
    folder_ = settings_.cache / folder;
    locks_ = settings_.cache / ".locks" / folder;
  }

  fs::path locate() {
    if (settings_.offline) {
      if (const auto snapshot = cached()) return *snapshot;
      refuse("{} is neither a folder nor in the cache ({}), and HF_HUB_OFFLINE is set", name_,
             settings_.cache.string());
    }
    HubClient client(settings_);
    HubClient::Reply reply = list_files(client);
    const bool is_busy = reply.status >= 400 && reply.may_pass();
    if (is_busy && !cached()) reply = persist([&] { return list_files(client); });
    if (reply.failure.empty()) return download(client);
    if (const auto snapshot = cached()) {
      note("using the cached {}, since {} gave: {}", name_, client.endpoint(), reply.failure);
      return *snapshot;
    }
    if (reply.may_pass()) {
      refuse("{} is not a folder, and {} cannot be reached: {}", name_, client.endpoint(),
             reply.failure);
    }
    refuse("{} is neither a folder nor a model on {} ({}); if it is private or gated, set HF_TOKEN",
           name_, client.endpoint(), reply.failure);
  }

 private:
  fs::path ref() const { return folder_ / "refs" / revision_; }
  fs::path snapshot() const { return folder_ / "snapshots" / commit_; }

  std::optional<fs::path> cached() {
    commit_ = fs::exists(ref()) ? read_file(ref()) : revision_;
    if (!is_commit(commit_) || !has("config.json")) return {};
    if (what_ == Fetch::everything && !has_weights()) return {};
    return snapshot();
  }

  bool has(std::string_view file) const { return fs::exists(snapshot() / file); }

  bool has_weights() const {
    const auto* first =
        std::ranges::find_if(checkpoint_names, [&](std::string_view name) { return has(name); });
    if (first == checkpoint_names.end()) return false;
    return !is_index(*first) ||
           std::ranges::all_of(read_index(snapshot() / *first),
                               [&](const auto& shard) { return has(shard.first); });
  }

  HubClient::Reply list_files(HubClient& client) {
    std::string body;
    const auto append = [&](Bytes offset, std::string_view bytes) {
      if (offset > max_listing_size) refuse("the list of files of {} is too long", name_);
      body += bytes;
    };
    HubClient::Reply reply = client.get(
        fmt::format("/api/models/{}/revision/{}", name_, HubClient::escape(revision_)), 0, append);
    if (!reply.failure.empty()) return reply;
    try {
      const Json listing = parse_json(body, "the reply");
      commit_ = listing.at("sha");
      for (const Json& file : listing.at("siblings")) files_.emplace(file.at("rfilename"));
    } catch (const std::exception&) {
      commit_.clear();
    }
    if (!is_commit(commit_)) reply.failure = "its reply is not a list of the model's files";
    return reply;
  }

  // The weights come last, so a snapshot that has them has everything.
  fs::path download(HubClient& client) {
    if (!files_.contains("config.json")) refuse("{} is not a model: it has no config.json", name_);
    for (const std::string& file : files_) {
      const bool wanted = what_ == Fetch::everything || file.ends_with("config.json");
      if (wanted && is_companion_file(file)) fetch(client, file);
    }
    if (what_ == Fetch::everything) fetch_weights(client);

    // A snapshot without weights does not displace one that may have them.
    const bool moves =
        !fs::exists(ref()) || (what_ == Fetch::everything && read_file(ref()) != commit_);
    if (moves && revision_ != commit_) {
      fs::create_directories(ref().parent_path());
      write_file_atomically(ref(), commit_);
    }
    return snapshot();
  }

  void fetch_weights(HubClient& client) {
    const auto* found = std::ranges::find_if(
        checkpoint_names, [&](std::string_view name) { return files_.contains(name); });
    if (found == checkpoint_names.end()) {
      refuse("{} has no weights in safetensors or PyTorch files", name_);
    }
    const std::string first(*found);
    fetch(client, first);
    if (!is_index(first)) return;
    for (const auto& [shard, tensors] : read_index(snapshot() / first)) fetch(client, shard);
  }

  void fetch(HubClient& client, const std::string& file) {
    const fs::path link = snapshot() / file;
    if (fs::exists(link)) return;
    std::string path = fmt::format("/{}/resolve/{}", name_, commit_);
    for (const fs::path& part : fs::path(file)) path += "/" + HubClient::escape(part.native());
    const RemoteFile remote = look_up_file(client, name_ + "/" + file, path);

    const fs::path blob = folder_ / "blobs" / remote.etag;
    for (const fs::path& folder : {locks_, blob.parent_path(), link.parent_path()}) {
      fs::create_directories(folder);
    }
    const File guard(locks_ / (remote.etag + ".lock"), O_RDWR | O_CREAT);
    lock(guard);
    if (!fs::exists(blob)) download_file(client, remote, blob);
    if (fs::exists(link)) return;  // made by whoever held the lock
    fs::remove(link);              // it may point at a blob that was deleted
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link);
  }

  const HubSettings settings_ = read_hub_settings();
  std::string name_;
  std::string revision_;
  Fetch what_;
  fs::path folder_;
  fs::path locks_;
  std::string commit_;
  std::set<std::string, std::less<>> files_;
};

}  // namespace

fs::path locate_model(const std::string& model, Fetch what) {
  std::error_code unreadable;
  if (fs::is_directory(model, unreadable)) return model;
  if (fs::exists(model, unreadable)) refuse("{} is a file; name the model's folder instead", model);

  const auto at = model.find('@');
  const std::string name = model.substr(0, at);
  const std::string revision = at == std::string::npos ? "main" : model.substr(at + 1);
  if (!is_hub_word(name) || std::ranges::count(name, '/') > 1 || !is_hub_word(revision)) {
    refuse("there is no model folder '{}'", model);
  }
  try {
    return Repository(name, revision, what).locate();
  } catch (const fs::filesystem_error& error) {
    refuse("cannot keep {} in the cache: {}: {}; set HF_HOME to another folder", name,
           error.path1().string(), error.code().message());
  }
}

}  // namespace spillway
