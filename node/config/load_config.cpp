#include <fmt/core.h>
#include <sys/stat.h>

#include "core/allow_list.h"
#include "core/endpoint.h"
#include "core/options/yaml.h"
#include "node/config/host.h"
#include "node/config/node_config.h"
#include "node/config/overrides.h"

namespace weir::node {

/// Throws UsageError, with the line to add, if a socket listens beyond loopback and nothing says who may
/// connect to it.
void refuse_open_sockets(const NodeConfig& config);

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
        for (const transport::SocketConfig& socket : device.channels.sockets) {
            if (socket.checks_addresses() && socket.allow_from.is_null()) {
                refuse(socket.keys["address"], device.name, ", or encrypt it with 'curve'");
            }
        }
        if (device.type->parse_address != nullptr && device.options["allow_from"].is_null() &&
            !is_loopback(device.type->parse_address(device.options["address"]).host)) {
            refuse(device.options["address"], device.name, "");
        }
    }
}

NodeConfig load_config(const std::string& path, const Overrides& overrides) {
    Value document = load_yaml(path);

    // A pipe has neither a folder nor a name of any use.
    struct stat status {};
    const bool is_file =
        ::stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) && path != "/dev/stdin";
    const std::string whole = absolute_path(is_file ? path : "weir", "");
    const std::size_t slash = whole.rfind('/');
    const std::string folder = whole.substr(0, std::max<std::size_t>(slash, 1));
    const std::string file = whole.substr(slash + 1);

    if (document.is_map() || document.is_null()) {
        apply_settings(document, overrides);
    }
    if (document.is_map() && document["name"].is_null()) {
        const std::size_t dot = file.rfind('.');
        document.set("name", dot == 0 ? file : file.substr(0, dot)).set_place({document.place().file});
    }
    NodeConfig config = load_config(std::move(document), folder, overrides);
    refuse_open_sockets(config);
    return config;
}

NodeConfig load_config(Value document, const std::string& folder, const Overrides& overrides) {
    apply_replay(document, overrides, folder);

    NodeConfig config = read_config(document, folder);
    Host host = Host::read();
    host.memory += std::min(overrides.held_memory, UINT64_MAX - host.memory);
    check_host(config, host);
    if (config.monitoring && !overrides.replay.empty()) {
        // The live node may be running, and have the port.
        config.monitoring->is_default = true;
    }
    // Replayed boards do not keep pace with each other, so one's count would cut the others off anywhere.
    config.stop_after.stops_others = overrides.replay.empty();
    return config;
}

}  // namespace weir::node
