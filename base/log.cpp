#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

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
  return std::array{to::debug, to::info, to::warn, to::err}[static_cast<std::size_t>(level)];
}

}  // namespace

void set_log_level(LogLevel least) { logger().set_level(to_spdlog(least)); }

void log_line(LogLevel level, std::string_view line) {
  const char* label = level == LogLevel::warning ? "warning: "
                      : level == LogLevel::error ? "error: "
                                                 : "";
  logger().log(to_spdlog(level), "{}{}", label, line);
}

}  // namespace spillway
