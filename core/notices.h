#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/counters.h"

namespace weir {

/// The latest warnings of a device that are neither a loss nor `trouble`, such as a clock that has started
/// again. They lie in the counter page, and the supervisor makes events of them. One thread writes.
class Notices {
public:
    struct Reading {
        /// How many there have been in the run.
        std::uint64_t total = 0;
        /// Oldest first.
        std::vector<std::string> latest;
    };

    /// Logs the text as a warning, and keeps it.
    void add(std::string_view text);
    Reading read() const;

private:
    std::atomic<std::uint64_t> total_{0};
    std::array<SharedText, 16> texts_{};
};

}  // namespace weir
