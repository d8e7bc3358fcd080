#include "node/supervisor/edge_rates.h"

#include "core/log.h"

namespace weir::node {

EdgeRates::Entry::Entry(std::string its_name, const SocketCounters& its_socket, bool sending,
                        Duration interval)
    : name(std::move(its_name)), socket(its_socket), sends(sending), rates(counts, interval, now()) {}

void EdgeRates::Entry::copy_counts() {
    (sends ? counts.messages_tx : counts.messages_rx).set(socket.frames.get());
    (sends ? counts.bytes_tx : counts.bytes_rx).set(socket.bytes.get());
}

void EdgeRates::watch(const DeviceConfig& device, const runtime::CounterPage& page) {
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

void EdgeRates::log(Instant time) {
    for (Entry& entry : entries_) {
        entry.copy_counts();
        if (const auto line = entry.rates.line(time)) {
            log_info("{}: {}", entry.name, *line);
        }
    }
}

}  // namespace weir::node
