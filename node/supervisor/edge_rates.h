#pragma once

#include <deque>

#include "core/log.h"
#include "node/config/node_config.h"
#include "runtime/control.h"
#include "transport/channel/rate_log.h"

namespace weir::node {

/// The rate log of the sub-channels that are supervised edges. A frame counts as a message, as it would on
/// any other transport.
class EdgeRates {
public:
    /// `device` and `page` must outlive this object. The first intervals start now.
    void watch(const DeviceConfig& device, const runtime::CounterPage& page) {
        for (const bool sends : {false, true}) {
            const std::vector<Port>& ports = sends ? device.outputs : device.inputs;
            for (std::size_t at = 0; at < ports.size(); ++at) {
                const Port& port = ports[at];
                if (port.rate_logging > 0s && !port.served_by_gateway) {
                    entries_.emplace_back(fmt::format("{}.{}[{}]", device.name, port.channel, port.index),
                                          (sends ? page.out_sockets : page.in_sockets)[at], sends,
                                          port.rate_logging);
                }
            }
        }
    }

    /// Logs the lines that are due.
    void log(Instant time) {
        for (Entry& entry : entries_) {
            (entry.sends ? entry.counts.messages_tx : entry.counts.messages_rx)
                .set(entry.socket.frames.get());
            (entry.sends ? entry.counts.bytes_tx : entry.counts.bytes_rx).set(entry.socket.bytes.get());
            if (const auto line = entry.rates.line(time)) {
                log_info("{}: {}", entry.name, *line);
            }
        }
    }

private:
    struct Entry {
        Entry(std::string its_name, const SocketCounters& its_socket, bool sending, Duration interval)
            : name(std::move(its_name)), socket(its_socket), sends(sending), rates(counts, interval, now()) {}

        std::string name;
        const SocketCounters& socket;
        bool sends;
        ChannelCounters counts;
        transport::RateLog rates;
    };

    std::deque<Entry> entries_;
};

}  // namespace weir::node
