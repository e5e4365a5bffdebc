#include "cli/trace.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <chrono>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"
#include "base/json.h"
#include "base/log.h"

namespace spillway {
namespace {

enum Track { steps = 1, disk, link };

double seconds_since_1970() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

std::string label(std::string_view kind, Rank rank, int track, std::string_view name) {
  return fmt::format(R"({{"ph":"M","name":"{}","pid":{},"tid":{},"args":{{"name":{}}}}})", kind,
                     rank + 1, track, Json(name).dump());
}

}  // namespace

Trace::Trace(const std::filesystem::path& path, const Transport& transport)
    : path_(path), origin_(seconds_since_1970()) {
  const File created(path, O_WRONLY | O_CREAT, 0600);
  if (std::filesystem::is_regular_file(path)) ::fchmod(created.descriptor(), 0600);
  file_.open(path);
  if (!file_) refuse("cannot write {}: {}", path.string(), last_error());
  for (Rank rank = 0; rank < transport.size(); ++rank) {
    write(label("process_name", rank, 0, transport.name(rank)));
    write(label("thread_name", rank, steps, "steps"));
    write(label("thread_name", rank, disk, "disk wait"));
    write(label("thread_name", rank, link, "link wait"));
  }
}

Trace::~Trace() {
  file_ << "\n]\n" << std::flush;
  if (!file_) warn("the trace {} could not be written in full", path_.string());
}

void Trace::add(Rank rank, const StageTiming& timing) {
  const auto slice = [&](Track track, double start, double seconds) {
    if (seconds <= 0) return;
    write(fmt::format(
        R"({{"ph":"X","name":"stage {}","pid":{},"tid":{},"ts":{:.1f},"dur":{:.1f},"args":{{"step":{}}}}})",
        timing.stage, rank + 1, static_cast<int>(track), (start - origin_) * 1e6, seconds * 1e6,
        timing.step));
  };
  slice(link, timing.start - timing.link_wait, timing.link_wait);
  slice(steps, timing.start, timing.compute + timing.disk_wait);
  slice(disk, timing.start, timing.disk_wait);  // a stage's many waits, added up
}

void Trace::write(std::string_view event) { file_ << std::exchange(separator_, ",\n") << event; }

bool is_trace(const std::filesystem::path& path) {
  constexpr std::string_view opening = "[\n{\"ph\":\"M\",\"name\":\"process_name\"";
  std::string start(opening.size(), '\0');
  std::ifstream(path).read(start.data(), std::ssize(start));
  return start == opening;
}

}  // namespace spillway
