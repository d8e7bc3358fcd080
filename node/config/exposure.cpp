#include "node/config/exposure.h"

#include <fmt/core.h>

#include "devices/device_types.h"
#include "devices/tap/tap_socket.h"

namespace weir {
namespace {

bool is_loopback(std::string_view host) {
    return host.starts_with("127.") || host == "localhost" || host == "::1" || host == "lo";
}

}  // namespace

std::vector<std::string> exposure_warnings(const NodeConfig& config) {
    std::vector<std::string> lines;
    for (const DeviceConfig& device : config.devices) {
        for (const SocketConfig& socket : device.channels.sockets) {
            for (const ChannelAddress& address : socket.addresses) {
                if (address.binds && address.scheme == ChannelAddress::Scheme::tcp &&
                    socket.transport == Transport::zeromq && socket.keys["curve"].is_null() &&
                    !is_loopback(address.name)) {
                    lines.push_back(
                        fmt::format("{} listens on {} without 'curve': anyone who can reach it can connect",
                                    device.name, address.text()));
                }
            }
        }
        if (device.type == &tap_type()) {
            if (const Endpoint address = parse_tap_address(device.options["address"]);
                !is_loopback(address.host)) {
                lines.push_back(
                    fmt::format("{} listens on {} unencrypted: anyone who can reach it sees frames",
                                device.name, address.text()));
            }
        }
    }
    return lines;
}

}  // namespace weir
