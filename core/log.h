#pragma once

#include <fmt/core.h>

#include <string_view>

namespace weir {

enum class LogLevel { info, warning, error };

/// Sets the node or device name shown in this process's log lines. Call it before any thread starts.
void set_log_name(std::string_view name);

/// Writes one line to standard error. It is thread-safe, but must not be called on the data path.
void log_line(LogLevel level, std::string_view text);

template <class... Args>
void log_info(fmt::format_string<Args...> text, Args&&... args) {
    log_line(LogLevel::info, fmt::vformat(text, fmt::make_format_args(args...)));
}

template <class... Args>
void log_warning(fmt::format_string<Args...> text, Args&&... args) {
    log_line(LogLevel::warning, fmt::vformat(text, fmt::make_format_args(args...)));
}

template <class... Args>
void log_error(fmt::format_string<Args...> text, Args&&... args) {
    log_line(LogLevel::error, fmt::vformat(text, fmt::make_format_args(args...)));
}

}  // namespace weir
