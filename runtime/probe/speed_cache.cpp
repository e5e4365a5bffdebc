#include "runtime/probe/speed_cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <fstream>

#include "base/environment.h"
#include "base/file.h"

namespace spillway {
namespace {

namespace fs = std::filesystem;

// One file per measurement, so that ranks and hosts that share a home folder never clash. The
// folder's name is the format's version.
fs::path file_of(std::string what) {
  std::ranges::replace(what, '/', '_');
  return user_cache_folder() / "spillway" / "speeds-1" / what;
}

}  // namespace

SpeedCache::SpeedCache(bool refreshed) : refreshed_(refreshed) {}

std::optional<SpeedCache::Numbers> SpeedCache::find(const std::string& what,
                                                    std::size_t count) const {
  if (refreshed_) return std::nullopt;
  try {
    const fs::path file = file_of(what);
    if (fs::file_time_type::clock::now() - fs::last_write_time(file) > std::chrono::days(1)) {
      return std::nullopt;
    }
    std::ifstream text(file);
    Numbers numbers;
    for (double number = 0; text >> number && number >= 0;) numbers.push_back(number);
    // Only the last of several may be 0: a CPU has no upload speed.
    const auto zero = std::ranges::find(numbers, 0) - numbers.begin();
    const bool sound = numbers.size() == count && zero >= std::max(std::ssize(numbers) - 1, 1L);
    return sound ? std::optional(numbers) : std::nullopt;
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
}

void SpeedCache::keep(const std::string& what, const Measurement& measurement) const {
  if (measurement.busy) return;
  try {
    const fs::path file = file_of(what);
    fs::create_directories(file.parent_path());
    write_file_atomically(file, fmt::format("{}\n", fmt::join(measurement.numbers, " ")));
  } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch): it is measured again
  }
}

SpeedCache::Measurement SpeedCache::remember(const std::string& what, std::size_t count,
                                             const std::function<Measurement()>& measure) const {
  if (auto known = find(what, count)) return {std::move(*known)};
  Measurement measurement = measure();
  keep(what, measurement);
  return measurement;
}

}  // namespace spillway
