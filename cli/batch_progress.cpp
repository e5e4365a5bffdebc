#include "cli/batch_progress.h"

#include <algorithm>
#include <cstdio>

#include "base/log.h"
#include "planner/report/phrases.h"

namespace spillway {
namespace {

constexpr int bar_cells = 16;

}  // namespace

BatchProgress::BatchProgress(const Job& job, const Engine& engine, double predicted_rows_per_second)
    : job_(job),
      engine_(engine),
      predicted_rows_per_second_(predicted_rows_per_second),
      terminal_(stderr_is_terminal()),
      finished_before_(job.progress().finished) {}

void BatchProgress::update() {
  // A log gets its first lines soon and then one a minute.
  const double interval = terminal_ ? 0.2 : std::clamp(shown_at_, 5.0, 60.0);
  if (elapsed() < shown_at_ + interval) return;
  shown_at_ = elapsed();
  const JobProgress progress = job_.progress();
  if (!terminal_) return note("{}", status(progress));

  const auto cells = bar_cells * progress.finished / std::max<std::int64_t>(progress.rows, 1);
  // Wrapping is off meanwhile, or a narrow window would gain a line with every redraw.
  fmt::print(stderr, "\r\033[?7l[{:<{}}] {}\033[K\033[?7h", std::string(cells, '#'), bar_cells,
             status(progress));
  bar_showing_ = true;
}

void BatchProgress::clear() {
  if (std::exchange(bar_showing_, false)) std::fputs("\r\033[K", stderr);
}

void BatchProgress::summarize(const Transport& transport) {
  clear();
  const double seconds = elapsed();
  const EngineStats stats = engine_.stats();
  const auto rows = job_.progress().finished - finished_before_;
  note("ran {} rows in {}: {:.1f} rows/s, {:.1f} tokens/s in, {:.1f} tokens/s out", rows,
       format_seconds(seconds), rows / seconds, stats.prompt_tokens / seconds,
       stats.generated_tokens / seconds);
  for (Rank rank = 0; rank < std::ssize(stats.ranks); ++rank) {
    const RankTime& time = stats.ranks[rank];
    note("{}: {:.0f}% compute, {:.0f}% disk wait, {:.0f}% link wait", transport.name(rank),
         100 * time.compute / seconds, 100 * time.disk_wait / seconds,
         100 * time.link_wait / seconds);
  }
}

double BatchProgress::elapsed() const {
  return std::chrono::duration<double>(Clock::now() - start_).count();
}

std::string BatchProgress::status(const JobProgress& progress) const {
  const double seconds = elapsed();
  std::string line = fmt::format("{}/{} rows", progress.finished, progress.rows);
  if (progress.failed > 0) line += fmt::format(", {} failed", progress.failed);
  line += fmt::format(", {:.1f} tokens/s", engine_.stats().generated_tokens / seconds);
  // Rows that start together end together, so the first of them say little about the speed.
  const auto ran = progress.finished - finished_before_;
  const auto left = progress.rows - progress.finished;
  const double by_plan = (ran + left) / predicted_rows_per_second_ - seconds;
  if (engine_.stats().running > ran && by_plan > 0) {
    line += fmt::format(", {} left (predicted)", format_seconds(by_plan));
  } else if (ran > 0) {
    line += fmt::format(", about {} left", format_seconds(seconds / ran * left));
  }
  return line;
}

}  // namespace spillway
