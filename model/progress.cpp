#include "model/progress.h"

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "base/size.h"

namespace spillway {
namespace {

constexpr const char* clear_line = "\r\033[K";
constexpr int bar_width = 24;

}  // namespace

Progress::Progress(std::string label, Bytes total, Bytes done)
    : label_(std::move(label)),
      total_(total),
      done_at_start_(done),
      on_terminal_(stderr_is_terminal()) {
  note("{} ({})", label_, format_size(total));
}

Progress::~Progress() {
  if (on_terminal_) std::fputs(clear_line, stderr);
}

void Progress::show(Bytes done) {
  using namespace std::chrono_literals;
  const Clock::time_point now = Clock::now();
  if (now - shown_ < (on_terminal_ ? 100ms : 10s)) return;
  shown_ = now;

  const double share = static_cast<double>(done) / static_cast<double>(total_);
  const double rate = static_cast<double>(std::max<Bytes>(done - done_at_start_, 0)) /
                      std::chrono::duration<double>(now - start_).count();
  const std::string figures = fmt::format("{:.0f}% of {}, {}/s", 100 * share, format_size(total_),
                                          format_size(static_cast<Bytes>(rate)));
  if (!on_terminal_) return note("{}: {}", label_, figures);
  const auto filled = static_cast<int>(share * bar_width);
  fmt::print(stderr, "{}{:█<{}}{:░<{}} {}", clear_line, "", filled, "", bar_width - filled,
             figures);
}

}  // namespace spillway
