#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

// MODEL is a folder, or a Hub name that may end in @REVISION.
namespace spillway {

enum class Fetch { config_only, everything };

// What a Hub name stood for at one moment. A folder's is empty.
struct Revision {
  std::string commit;
  std::vector<std::string> files;  // as the Hub listed them; empty if the cache is to serve
  bool is_latest = false;          // the Hub gave this commit for the name

  void serialize(auto& archive) { archive(commit, files, is_latest); }
};

// Gives the commit on which unfinished work was begun, or an empty string.
using RecordedCommit = std::function<std::string()>;

// The recorded commit if there is one and it still exists; otherwise the Hub's latest, or the
// cache's when that cannot be had. Downloads nothing.
Revision resolve_revision(const std::string& model, const RecordedCommit& recorded = {});

// The folder itself, or a snapshot in the Hugging Face cache, downloaded if need be. Processes that
// share a cache download each file once between them. An empty `revision` is resolved first.
std::filesystem::path locate_model(const std::string& model, Fetch what = Fetch::everything,
                                   const Revision& revision = {});

// The commit of a folder that `locate_model` gave for a Hub name; otherwise empty.
std::string commit_of(const std::filesystem::path& folder);

}  // namespace spillway
