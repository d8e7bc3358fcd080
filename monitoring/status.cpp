#include "monitoring/status.h"

#include <array>

#include <algorithm>

namespace weir::monitoring {

std::string_view to_text(DeviceState state) {
    constexpr std::array names = {"starting", "running", "draining", "restarting",
                                  "finished", "failed",  "idle"};
    return names.at(static_cast<std::size_t>(state));
}

std::string_view to_text(NodeState state) {
    constexpr std::array names = {"starting", "running", "draining", "finished", "idle", "paused"};
    return names.at(static_cast<std::size_t>(state));
}

bool FailOn::has(std::string_view word) const {
    return std::ranges::find(words, word) != words.end();
}

}  // namespace weir::monitoring
