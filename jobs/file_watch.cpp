#include "jobs/file_watch.h"

#include "base/error.h"
#include "model/identity.h"

namespace spillway {

namespace fs = std::filesystem;

FileWatch::FileWatch(const fs::path& input, const Model& model)
    : model_(model), weights_stamp_(stamp_weight_files(model)) {
  if (fs::is_regular_file(input)) stamps_[input] = {};
  for (const Weight& weight : model.weights) {
    if (weight.stored) stamps_[weight.stored->file] = {};
  }
  for (auto& [path, stamp] : stamps_) stamp = stamp_of(path);
}

void FileWatch::check() {
  for (const auto& [path, stamp] : stamps_) {
    if (stamp_of(path) != stamp) fail("{} changed under the running job", path.string());
  }
  // An edit may restore the size and mtime. A chmod or a new hard link changes this stamp as well.
  const std::string stamp = stamp_weight_files(model_);
  if (stamp == weights_stamp_) return;
  const std::string before = remembered_digest(weights_stamp_);
  if (before.empty() || digest_weights(model_) != before) {
    fail("the weight files in {} changed under the running job", model_.folder.string());
  }
  weights_stamp_ = stamp;
}

FileWatch::Stamp FileWatch::stamp_of(const fs::path& path) {
  std::error_code gone;  // both calls then return a value that no file has
  return {fs::file_size(path, gone), fs::last_write_time(path, gone)};
}

}  // namespace spillway
