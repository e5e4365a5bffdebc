#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "server/catalog.h"

namespace spillway {

struct FileLimits {
  Bytes upload_bytes = 200 * mib;
  Bytes total_bytes = 10 * gib;
  std::size_t files = 10'000;
};

// The files of /v1/files, each with its OpenAI file object. Thread-safe.
class FileStore {
 public:
  // A file being written. It leaves nothing behind unless it is kept.
  class PendingFile {
   public:
    PendingFile(FileStore& store, std::string id);
    PendingFile(const PendingFile&) = delete;
    PendingFile& operator=(const PendingFile&) = delete;
    ~PendingFile();

    Bytes size() const { return size_; }
    void append(std::string_view bytes);
    // Replaces any file with the same id, durably, and returns the file object.
    Json keep(std::string_view filename, std::string_view purpose,
              std::optional<std::int64_t> lifetime_seconds = {});

   private:
    FileStore& store_;
    std::string id_;
    File file_;
    Bytes size_ = 0;
    bool kept_ = false;
  };

  explicit FileStore(const std::filesystem::path& folder, FileLimits limits = {});

  const FileLimits& limits() const { return limits_; }
  // Throws 413 if the store, pending files included, cannot take `more` bytes in another file.
  void require_room(Bytes more) const;

  const Catalog& catalog() const { return catalog_; }
  // Throws 404 for an unknown id.
  std::filesystem::path contents(std::string_view id) const;
  // The same for an id that the catalog has known.
  std::filesystem::path path_of(std::string_view id) const;
  void remove(std::string_view id);
  // The ids of files that are past their `expires_at`.
  std::vector<std::string> expired() const;

 private:
  FileLimits limits_;
  Catalog catalog_;
  std::atomic<Bytes> used_ = 0;
};

}  // namespace spillway
