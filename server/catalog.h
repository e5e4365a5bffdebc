#pragma once

#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "base/json.h"

namespace spillway {

// Small JSON values with a format version, each written whole or not at all.
void write_record(const std::filesystem::path& path, const Json& value);
Json read_record(const std::filesystem::path& path);

struct Selection {
  std::function<bool(const Json&)> wanted;  // all, if unset
  std::size_t limit = std::numeric_limits<std::size_t>::max();
  bool oldest_first = false;  // ids sort by age
};

// JSON objects that outlast the process, by their "id". Thread-safe.
class Catalog {
 public:
  // Keeps them in `folder` as ID.json. `noun` names one in messages.
  Catalog(std::filesystem::path folder, std::string noun);
  ~Catalog();

  const std::filesystem::path& folder() const { return folder_; }
  std::size_t size() const;

  // Throws 404 for an unknown id, so an id that was found is safe to use in a path.
  Json get(std::string_view id) const;
  // An array of copies, since the objects may change.
  Json select(const Selection& selection) const;
  // In order of id. `visitor` must not use the catalog.
  void visit(const std::function<void(const Json&)>& visitor) const;
  bool contains(std::string_view id) const;

  // Returns the object that had its id, or null.
  Json put(const Json& object);
  // Returns the object as `change` left it.
  Json update(std::string_view id, const std::function<void(Json&)>& change);
  // Returns the object that is gone.
  Json remove(std::string_view id);

 private:
  struct Objects;

  Json& find(std::string_view id) const;
  std::filesystem::path path_of(const Json& object) const;

  std::filesystem::path folder_;
  std::string noun_;
  mutable std::mutex mutex_;
  std::unique_ptr<Objects> objects_;
};

}  // namespace spillway
