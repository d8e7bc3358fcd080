#include "core/options/units.h"

#include <fmt/core.h>

namespace weir {
namespace {

/// About three significant digits, with no zeros after the point.
std::string short_number(double number) {
    return number >= 99.95 ? fmt::format("{:.0f}", number) : fmt::format("{:.3g}", number);
}

std::string two_units(std::int64_t count, std::int64_t per_large, const char* large, const char* small) {
    const std::string text = fmt::format("{} {}", count / per_large, large);
    return count % per_large == 0 ? text : fmt::format("{} {} {}", text, count % per_large, small);
}

}  // namespace

std::string size_text(ByteCount size) {
    constexpr const char* units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    auto number = static_cast<double>(size);
    std::size_t unit = 0;
    for (; number >= 1023.5; ++unit) {
        number /= 1024;
    }
    return fmt::format("{} {}", short_number(number), units[unit]);
}

std::string duration_text(Duration time) {
    if (time >= 1h) {
        return two_units(std::chrono::round<std::chrono::minutes>(time).count(), 60, "h", "min");
    }
    if (time >= 1min) {
        return two_units(std::chrono::round<std::chrono::seconds>(time).count(), 60, "min", "s");
    }
    if (time == 0s) {
        return "0 s";
    }
    constexpr const char* units[] = {"ns", "us", "ms", "s"};
    auto number = static_cast<double>(time.count());
    std::size_t unit = 0;
    for (; number >= 999.5; ++unit) {
        number /= 1000;
    }
    return fmt::format("{} {}", short_number(number), units[unit]);
}

std::string count_text(std::uint64_t count) {
    std::string text = std::to_string(count);
    for (std::size_t end = text.size(); end > 3; end -= 3) {
        text.insert(end - 3, 1, ',');
    }
    return text;
}

}  // namespace weir
