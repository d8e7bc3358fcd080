#include "transport/channel/rate_log.h"

#include <fmt/core.h>

namespace weir::transport {

RateLog::RateLog(const ChannelCounters& counters, Duration interval, Instant start)
    : counters_(counters),
      interval_(interval),
      since_(start),
      due_(interval > 0s && interval < never - start ? start + interval : never),
      before_(totals()) {}

RateLog::Totals RateLog::totals() const {
    return {counters_.messages_rx.get(), counters_.bytes_rx.get(), counters_.messages_tx.get(),
            counters_.bytes_tx.get()};
}

std::optional<std::string> RateLog::line(Instant time) {
    if (time < due_) {
        return std::nullopt;
    }
    const Totals after = totals();
    const auto rate = [&](std::size_t i) {
        return static_cast<double>(after[i] - before_[i]) / to_seconds(time - since_);
    };
    std::string text = fmt::format("in: {:.1f} msg/s, {:.6f} MB/s; out: {:.1f} msg/s, {:.6f} MB/s", rate(0),
                                   rate(1) / 1e6, rate(2), rate(3) / 1e6);
    before_ = after;
    since_ = time;
    due_ = time + interval_;
    return text;
}

}  // namespace weir::transport
