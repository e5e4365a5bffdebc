#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>

namespace spillway {
namespace {

spdlog::logger& logger() {
  static spdlog::logger instance = [] {
    spdlog::logger made("spillway", std::make_shared<spdlog::sinks::stderr_sink_mt>());
    made.set_pattern("%n: %v");
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(LogLevel level) {
  namespace to = spdlog::level;
  return std::array{to::info, to::warn, to::err}[static_cast<std::size_t>(level)];
}

}  // namespace

void set_log_level(LogLevel minimum) { logger().set_level(to_spdlog(minimum)); }

void log_line(LogLevel level, std::string_view line) {
  const char* label = level == LogLevel::warning ? "warning: "
                      : level == LogLevel::error ? "error: "
                                                 : "";
  logger().log(to_spdlog(level), "{}{}", label, line);
}

// mpirun gives a rank a pipe for stderr and copies it to its own, so that is the one to ask about.
bool stderr_is_terminal() {
  if (std::getenv("OMPI_COMM_WORLD_RANK") == nullptr) return ::isatty(STDERR_FILENO) != 0;
  std::error_code unreadable;
  const auto target =
      std::filesystem::read_symlink(fmt::format("/proc/{}/fd/2", ::getppid()), unreadable);
  return target.parent_path() == "/dev/pts";
}

}  // namespace spillway
