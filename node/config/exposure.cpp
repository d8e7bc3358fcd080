#include "node/config/exposure.h"

#include <fmt/core.h>

#include "core/allow_list.h"
#include "devices/device_types.h"
#include "devices/sinks/tap/tap_socket.h"

namespace weir {
namespace {

[[noreturn]] void refuse(const Value& address, std::string_view device, std::string_view other_cure) {
    address.fail(
        fmt::format("{} listens on {}, where anyone could connect to it. Say who may, with a line such as "
                    "'allow_from: [10.1.0.0/16, 127.0.0.1]' or 'allow_from: any' at the top of the file{}",
                    device, address.as_text(), other_cure));
}

}  // namespace

void refuse_open_sockets(const NodeConfig& config) {
    for (const DeviceConfig& device : config.devices) {
        for (const SocketConfig& socket : device.channels.sockets) {
            if (socket.checks_addresses() && socket.allow_from.is_null()) {
                refuse(socket.keys["address"], device.name, ", or encrypt it with 'curve'");
            }
        }
        if (device.type == &tap_type() && device.options["allow_from"].is_null() &&
            !is_loopback(parse_tap_address(device.options["address"]).host)) {
            refuse(device.options["address"], device.name, "");
        }
    }
}

}  // namespace weir
