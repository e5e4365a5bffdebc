#include "server/file_store.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/size.h"
#include "server/ids.h"
#include "server/message.h"

namespace spillway {

FileStore::PendingFile::PendingFile(FileStore& store, std::string id)
    : store_(store),
      id_(std::move(id)),
      file_(store.path_of(id_) += ".part", O_WRONLY | O_CREAT | O_TRUNC, 0600) {}

FileStore::PendingFile::~PendingFile() {
  if (kept_) return;
  store_.used_ -= size_;
  std::error_code ignored;
  std::filesystem::remove(file_.path(), ignored);
}

void FileStore::PendingFile::append(std::string_view bytes) {
  file_.write(size_, std::as_bytes(std::span(bytes)));
  size_ += std::ssize(bytes);
  store_.used_ += std::ssize(bytes);
}

Json FileStore::PendingFile::keep(std::string_view filename, std::string_view purpose,
                                  std::optional<std::int64_t> lifetime_seconds) {
  const std::int64_t now = unix_seconds();
  Json object = {{"id", id_},
                 {"object", "file"},
                 {"bytes", size_},
                 {"created_at", now},
                 {"expires_at", lifetime_seconds ? Json(now + *lifetime_seconds) : Json()},
                 {"filename", filename},
                 {"purpose", purpose},
                 {"status", "processed"}};
  rename_durably(file_.path(), store_.path_of(id_));
  const Json replaced = store_.catalog_.put(object);
  if (!replaced.is_null()) store_.used_ -= replaced.at("bytes").get<Bytes>();
  kept_ = true;
  return object;
}

FileStore::FileStore(const std::filesystem::path& folder, FileLimits limits)
    : limits_(limits), catalog_(folder, "file") {
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() != ".jsonl") continue;
    const std::string id = entry.path().stem();
    if (catalog_.contains(id)) {
      used_ += catalog_.get(id).at("bytes").get<Bytes>();
    } else {
      std::filesystem::remove(entry);  // a server died while it stored or deleted the file
    }
  }
}

void FileStore::require_room(Bytes more) const {
  if (used_ + more > limits_.total_bytes || catalog_.size() >= limits_.files) {
    throw HttpError(413, fmt::format("the server stores at most {} files and {}; delete some",
                                     limits_.files, format_size(limits_.total_bytes)));
  }
}

std::filesystem::path FileStore::contents(std::string_view id) const {
  return path_of(catalog_.get(id).at("id").get<std::string>());
}

void FileStore::remove(std::string_view id) {
  used_ -= catalog_.remove(id).at("bytes").get<Bytes>();
  std::filesystem::remove(path_of(id));
}

std::vector<std::string> FileStore::expired() const {
  std::vector<std::string> ids;
  catalog_.visit([&, now = unix_seconds()](const Json& file) {
    const Json& end = field(file, "expires_at");
    if (end.is_number() && end <= now) ids.push_back(file.at("id"));
  });
  return ids;
}

std::filesystem::path FileStore::path_of(std::string_view id) const {
  return catalog_.folder() / fmt::format("{}.jsonl", id);
}

}  // namespace spillway
