#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "model/hub.h"

namespace spillway {

bool is_commit(std::string_view text);

// One model in the cache, laid out as huggingface_hub does: blobs/ETAG holds a file's bytes,
// snapshots/COMMIT/NAME links to it, and refs/REVISION names a commit. .no_exist/COMMIT/NAME and
// trees/COMMIT.json tell which files a commit has.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& cache, const std::string& name);

  std::filesystem::path snapshot(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
  }
  std::filesystem::path blobs() const { return folder_ / "blobs"; }
  const std::filesystem::path& locks() const { return locks_; }
  bool is_writable() const;

  // Empty if the cache has no commit for that branch or tag.
  std::string read_ref(const std::string& name) const;
  void write_ref(const std::string& name, const std::string& commit) const;

  // Notes the configs and tokenizer files that the revision does not have, for runs offline.
  void record_absent_files(const Revision& revision) const;

  // A file that the snapshot needs before it answers as the model does, if there is any.
  std::optional<std::string> lacking(const Revision& revision, Fetch what) const;

 private:
  std::optional<std::string> lacking_companion(const Revision& revision) const;

  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace spillway
