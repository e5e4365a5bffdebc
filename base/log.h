#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

// Messages for the user, on stderr. Users' prompts never go here.
namespace spillway {

enum class LogLevel { note, warning, error };

// Shows `minimum` and above; the default is `note`.
void set_log_level(LogLevel minimum);
void log_line(LogLevel level, std::string_view line);

template <typename... Args>
void note(fmt::format_string<Args...> message, Args&&... args) {
  log_line(LogLevel::note, fmt::format(message, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> message, Args&&... args) {
  log_line(LogLevel::warning, fmt::format(message, std::forward<Args>(args)...));
}

// Whether a progress bar can be drawn.
bool stderr_is_terminal();

}  // namespace spillway
