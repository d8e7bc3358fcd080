#include <fmt/core.h>

#include <algorithm>

#include "cli/flags.h"
#include "core/options/secrets.h"
#include "core/options/units.h"

namespace weir::cli {
namespace {

/// Shows where relative paths have led.
std::string paths_text(const Schema& schema, const Value& options) {
    std::string text;
    for (const Option& option : schema) {
        if (option.kind == OptionKind::path) {
            for (const Value& path : options[option.name].items()) {
                text += fmt::format(", {} {}", option.name, path.as_text());
            }
        }
    }
    return text;
}

void show_devices(const node::NodeConfig& config) {
    std::size_t width = 0;
    for (const node::DeviceConfig& device : config.devices) {
        width = std::max(width, device.name.size());
    }
    fmt::print("\nDevices\n");
    for (const node::DeviceConfig& device : config.devices) {
        std::string line = fmt::format("  {:{}}  {}", device.name, width, device.type->name);
        if (const auto& plan = device.readout) {
            line += plan->driver != nullptr ? fmt::format(", driver {}", plan->driver->name) : "";
            line += fmt::format(", pool {} in {} slots of {}, frames up to {} bytes",
                                size_text(plan->slots * plan->slot_size), plan->slots,
                                size_text(plan->slot_size), count_text(plan->longest));
        }
        if (device.readout && device.options.has("registers")) {
            line += ", registers over " + device.options["registers"]["bus"]["type"].as_text();
        }
        if (device.holding) {
            line += fmt::format(", keeps up to {} of frames", size_text(device.holding->buffer));
        }
        if (device.is_gateway() && device.channels.sockets.front().has_presence()) {
            line += device.readout ? ", added to take frames from other nodes"
                                   : ", added to send frames to other nodes";
        } else if (device.is_gateway()) {
            line += device.readout ? ", added to turn messages into frames"
                                   : ", added to turn frames into messages";
        }
        line += paths_text(device.type->schema, device.options);
        fmt::print("{}\n", line);
    }
}

void show_links(const node::NodeConfig& config) {
    constexpr const char* patterns[] = {"push", "pair", "pub"};
    constexpr const char* policies[] = {"block", "drop_newest", "drop_oldest", "latest"};
    fmt::print("\nLinks\n");
    for (const Edge& edge : config.topology.edges) {
        fmt::print("  {} -> {}  ({}, queue {}, {}{})\n", config.devices[edge.from].name,
                   config.devices[edge.to].name, patterns[static_cast<int>(edge.pattern)], edge.queue,
                   policies[static_cast<int>(edge.when_full)],
                   edge.lossy() ? ", buffer " + size_text(edge.buffer) : "");
    }
}

/// The devices at the far ends of a sub-channel's edges.
std::string peers_text(const node::NodeConfig& config, std::size_t device, std::size_t port, bool sending) {
    std::string text;
    for (const Edge& edge : config.topology.edges) {
        if ((sending ? edge.from : edge.to) == device && (sending ? edge.out_index : edge.in_index) == port) {
            text += (text.empty() ? "" : ", ") + config.devices[sending ? edge.to : edge.from].name;
        }
    }
    return text;
}

void show_ports(const node::NodeConfig& config, std::size_t index, bool sending) {
    const node::DeviceConfig& device = config.devices[index];
    const std::vector<node::Port>& ports = sending ? device.outputs : device.inputs;
    for (std::size_t at = 0; at < ports.size() && !device.is_gateway(); ++at) {
        if (!ports[at].served_by_gateway) {
            fmt::print("  {}.{}[{}]  frames {} {}\n", device.name, ports[at].channel, ports[at].index,
                       sending ? "to" : "from", peers_text(config, index, at, sending));
        }
    }
}

void show_socket(const node::DeviceConfig& server, const transport::SocketConfig& socket) {
    std::string line = fmt::format("  {}.{}  {} on {}", server.is_gateway() ? server.owner : server.name,
                                   socket.name(), to_text(socket.type), to_text(socket.transport));
    for (const transport::ChannelAddress& address : socket.addresses) {
        line += fmt::format(", {} {}", address.binds ? "binds" : "connects to", address.text());
    }
    fmt::print("{}{}\n", line, server.is_gateway() ? ", through " + server.name : "");
}

void show_channels(const node::NodeConfig& config) {
    fmt::print("\nChannels\n");
    for (std::size_t index = 0; index < config.devices.size(); ++index) {
        show_ports(config, index, false);
        show_ports(config, index, true);
        for (const node::DeviceConfig& server : config.devices) {
            if ((server.is_gateway() ? server.owner : server.name) == config.devices[index].name) {
                for (const transport::SocketConfig& socket : server.channels.sockets) {
                    show_socket(server, socket);
                }
            }
        }
    }
}

void show_memory(const node::NodeConfig& config) {
    const node::MemoryNeeds needs = node::memory_needs(config);
    fmt::print("\nMemory needed: {}\n", size_text(needs.total()));
    fmt::print("  pools and frame tables  {}\n", size_text(needs.pools));
    fmt::print("  lossy links             {}\n", size_text(needs.lossy_links));
    fmt::print("  devices' buffers        {}\n", size_text(needs.buffers));
}

/// Follows the blocking links below `device`, each once, and adds a line for each branch that ends.
void find_branches(const Topology& topology, DeviceIndex device, const std::string& path,
                   std::vector<bool>& seen, std::vector<std::string>& branches) {
    const std::size_t before = branches.size();
    if (!seen[device]) {
        seen[device] = true;
        for (const Edge& edge : topology.edges) {
            if (edge.from == device && !edge.lossy()) {
                find_branches(topology, edge.to, path + " -> " + topology.devices[edge.to].name, seen,
                              branches);
            }
        }
    }
    if (branches.size() == before && topology.devices[device].role != Role::readout) {
        branches.push_back(path);
    }
}

void show_stalls(const node::NodeConfig& config) {
    fmt::print("\nBranches that can stall a readout\n");
    for (std::size_t i = 0; i < config.devices.size(); ++i) {
        const node::DeviceConfig& device = config.devices[i];
        if (!device.readout) {
            continue;
        }
        std::vector<bool> seen(config.devices.size());
        std::vector<std::string> branches;
        find_branches(config.topology, static_cast<DeviceIndex>(i), device.name, seen, branches);
        if (branches.empty()) {
            fmt::print("  {}: none, since all its links are lossy\n", device.name);
            continue;
        }
        fmt::print(
            "  {}: when its pool is full, {}\n", device.name,
            device.readout->needs.can_wait ? "the board is held back" : "frames are dropped as pool_full");
        for (const std::string& branch : branches) {
            fmt::print("    {}\n", branch);
        }
    }
}

int check_file(const Arguments& arguments) {
    const node::NodeConfig config = load_config(arguments);
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(without_secrets(config.document), 2));
        return 0;
    }
    show_config(config);
    return 0;
}

}  // namespace

void show_config(const node::NodeConfig& config) {
    fmt::print("The configuration of node {} is valid.\n", config.name);
    show_devices(config);
    show_links(config);
    show_channels(config);
    show_memory(config);
    show_stalls(config);
}

Command check_command() {
    std::vector<Parameter> parameters = config_parameters();
    parameters.push_back(
        {.names = "--json", .help = "Print the configuration with its defaults and full paths"});
    return {.name = "check",
            .summary = "Validate a configuration, and show its topology, its memory and what can stall it",
            .parameters = std::move(parameters),
            .run = check_file,
            .footer = "Example:\n  weir check lab1.yaml --set devices.board.pool.size=1GiB"};
}

}  // namespace weir::cli
