#include "core/notices.h"

#include <algorithm>

#include "core/log.h"

namespace weir {

void Notices::add(std::string_view text) {
    log_line(LogLevel::warning, text);
    const std::uint64_t total = total_.load(std::memory_order_relaxed);
    texts_[total % texts_.size()].set(text);
    total_.store(total + 1, std::memory_order_release);
}

Notices::Reading Notices::read() const {
    Reading reading{total_.load(std::memory_order_acquire), {}};
    const std::uint64_t kept = std::min<std::uint64_t>(reading.total, texts_.size());
    for (std::uint64_t number = reading.total - kept; number < reading.total; ++number) {
        reading.latest.push_back(texts_[number % texts_.size()].get());
    }
    return reading;
}

}  // namespace weir
