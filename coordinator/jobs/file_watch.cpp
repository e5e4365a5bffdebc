#include "coordinator/jobs/file_watch.h"

#include "base/error.h"

namespace spillway {

namespace fs = std::filesystem;

FileWatch::FileWatch(const fs::path& input, const Model& model) {
  if (fs::is_regular_file(input)) stamps_[input] = {};
  for (const Weight& weight : model.weights) {
    if (weight.stored) stamps_[weight.stored->file] = {};
  }
  for (auto& [path, stamp] : stamps_) stamp = stamp_of(path);
}

void FileWatch::check() const {
  for (const auto& [path, stamp] : stamps_) {
    if (stamp_of(path) != stamp) fail("{} changed under the running job", path.string());
  }
}

FileWatch::Stamp FileWatch::stamp_of(const fs::path& path) {
  std::error_code gone;  // both calls then return a value that no file has
  return {fs::file_size(path, gone), fs::last_write_time(path, gone)};
}

}  // namespace spillway
