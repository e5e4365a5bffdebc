#include "server/catalog.h"

#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "api/fields.h"
#include "base/error.h"
#include "base/file.h"
#include "server/message.h"

namespace spillway {
namespace {

constexpr int record_version = 1;

}  // namespace

void write_record(const std::filesystem::path& path, const Json& value) {
  write_file_atomically(path, json_text({{"version", record_version}, {"value", value}}));
}

Json read_record(const std::filesystem::path& path) {
  const Json record = read_json(path);
  if (!record.contains("value") || record.value("version", Json()) != record_version) {
    refuse("{} is not in format {}, the one this version of Spillway reads", path.string(),
           record_version);
  }
  return record["value"];
}

struct Catalog::Objects : std::map<std::string, Json, std::less<>> {};

Catalog::Catalog(std::filesystem::path folder, std::string noun)
    : folder_(std::move(folder)), noun_(std::move(noun)), objects_(std::make_unique<Objects>()) {
  if (std::filesystem::create_directories(folder_)) sync_folder(folder_.parent_path());
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    const std::filesystem::path& path = entry.path();
    if (path.extension() == ".json") objects_->emplace(path.stem().string(), read_record(path));
    if (path.extension() == ".part") std::filesystem::remove(path);  // its writer died
  }
}

Catalog::~Catalog() = default;

std::size_t Catalog::size() const {
  const std::scoped_lock lock(mutex_);
  return objects_->size();
}

Json Catalog::get(std::string_view id) const {
  const std::scoped_lock lock(mutex_);
  return find(id);
}

Json Catalog::select(const Selection& selection) const {
  const std::scoped_lock lock(mutex_);
  Json objects = Json::array();
  const auto take = [&](auto at, const auto& end) {
    for (; at != end && objects.size() < selection.limit; ++at) {
      if (!selection.wanted || selection.wanted(at->second)) objects.push_back(at->second);
    }
  };
  if (selection.oldest_first) {
    take(objects_->begin(), objects_->end());
  } else {
    take(objects_->rbegin(), objects_->rend());
  }
  return objects;
}

void Catalog::visit(const std::function<void(const Json&)>& visitor) const {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, object] : *objects_) visitor(object);
}

bool Catalog::contains(std::string_view id) const {
  const std::scoped_lock lock(mutex_);
  return objects_->contains(id);
}

Json Catalog::put(const Json& object) {
  const std::scoped_lock lock(mutex_);
  write_record(path_of(object), object);
  return std::exchange((*objects_)[object.at("id").get<std::string>()], object);
}

Json Catalog::update(std::string_view id, const std::function<void(Json&)>& change) {
  const std::scoped_lock lock(mutex_);
  Json object = find(id);
  change(object);
  write_record(path_of(object), object);
  return find(id) = object;
}

Json Catalog::remove(std::string_view id) {
  const std::scoped_lock lock(mutex_);
  Json object = find(id);
  std::filesystem::remove(path_of(object));
  objects_->erase(std::string(id));
  sync_folder(folder_);  // before the caller deletes what the record stood for
  return object;
}

Json& Catalog::find(std::string_view id) const {
  const auto found = objects_->find(id);
  if (found == objects_->end()) throw HttpError(404, fmt::format("there is no {} {}", noun_, id));
  return found->second;
}

std::filesystem::path Catalog::path_of(const Json& object) const {
  return folder_ / (object.at("id").get<std::string>() + ".json");
}

}  // namespace spillway
