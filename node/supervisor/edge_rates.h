#pragma once

#include <deque>

#include "node/config/node_config.h"
#include "runtime/control.h"
#include "transport/channel/rate_log.h"

namespace weir::node {

/// The rate log of the sub-channels that are supervised edges. A frame counts as a message, as it would on
/// any other transport.
class EdgeRates {
public:
    /// `device` and `page` must outlive this object. The first intervals start now.
    void watch(const DeviceConfig& device, const runtime::CounterPage& page);
    /// Logs the lines that are due.
    void log(Instant time);

private:
    struct Entry {
        Entry(std::string its_name, const SocketCounters& its_socket, bool sending, Duration interval);
        void copy_counts();

        std::string name;
        const SocketCounters& socket;
        bool sends;
        ChannelCounters counts;
        transport::RateLog rates;
    };

    std::deque<Entry> entries_;
};

}  // namespace weir::node
