#include "core/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <unistd.h>

namespace weir {
namespace {

spdlog::logger make_logger(std::string_view name) {
    spdlog::logger made(std::string(name), std::make_shared<spdlog::sinks::stderr_color_sink_mt>());
    // On a terminal, each log line first erases any progress line.
    const std::string wipe = ::isatty(STDERR_FILENO) != 0 ? "\r\x1b[K" : "";
    made.set_pattern(wipe + "%H:%M:%S.%e %^%l%$ %n: %v");
    return made;
}

spdlog::logger& logger() {
    static spdlog::logger instance = make_logger("weir");
    return instance;
}

}  // namespace

void set_log_name(std::string_view name) {
    logger() = make_logger(name);
}

void log_line(LogLevel level, std::string_view text) {
    const auto mapped = level == LogLevel::info      ? spdlog::level::info
                        : level == LogLevel::warning ? spdlog::level::warn
                                                     : spdlog::level::err;
    logger().log(mapped, spdlog::string_view_t(text.data(), text.size()));
}

}  // namespace weir
