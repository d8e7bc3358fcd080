#include "node/config/expansion.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.h"
#include "devices/network/network.h"
#include "drivers/drivers.h"
#include "transport/channel/channels.h"

namespace weir::node {
namespace {

/// A way to put frames into messages, with the device types of its sending and receiving gateways.
struct Protocol {
    std::string_view name;
    const runtime::DeviceType& (*outlet)();
    const runtime::DeviceType& (*inlet)();
    /// Null if the inlet is no readout.
    const readout::DriverType& (*driver)();
    /// The longest frame that comes in when nothing states a format or a pool.
    ByteCount usual_longest;
};

constexpr std::array protocols{
    Protocol{"plain", devices::plain_gateway_type, readout::readout_type, drivers::channel_driver, 4 * mib},
    Protocol{"weir", devices::uplink_type, devices::downlink_type, nullptr, 8 * mib}};

const Protocol& protocol_of(const Value& keys) {
    return protocols[!keys["protocol"].is_null() && keys["protocol"].as_text() == "weir" ? 1 : 0];
}

/// Refuses the keys that a gateway of this protocol and direction would pass over.
void check_gateway_keys(const Value& keys, bool sending) {
    const bool acknowledged = protocol_of(keys).name == "weir";
    const auto refuse = [&keys](std::string_view key, std::string_view why) {
        if (!keys[key].is_null()) {
            keys[key].fail(fmt::format("{} {}: leave it out", in_quotes(key), why));
        }
    };
    if (!acknowledged || !sending) {
        refuse("route_by", "is only for frames that go out with 'protocol: weir'");
    }
    if (!acknowledged || sending) {
        refuse("senders", "is only for frames that come in with 'protocol: weir'");
    }
    if (keys["route_by"].is_null()) {
        refuse("reroute_after", "needs 'route_by'");
    }
    if (acknowledged) {
        refuse("frames_per_message", "is only for 'protocol: plain'");
        if (keys["type"].as_text() != (sending ? "push" : "pull")) {
            keys["type"].fail("frames with 'protocol: weir' go from a push to a pull");
        }
    }
}

/// The device's own defaults, with these sub-channels in place of its `channels`.
Value keys_with(const DeviceConfig& device, std::span<const SocketKeys> sub_channels) {
    Value keys = channel_keys_of(device.options);
    Value& channels = keys.set("channels", Value::map());
    for (const SocketKeys& each : sub_channels) {
        Value* list = channels.find(each.channel);
        (list != nullptr ? *list : channels.set(each.channel, Value::list())).push(each.keys);
    }
    return keys;
}

}  // namespace

Expansion::Expansion(NodeConfig& config) : config_(config), declared_(config.devices.size()) {}

End Expansion::add_port(DeviceIndex device, bool sending, const std::string& channel, const Value& blamed) {
    DeviceConfig& owner = config_.devices[device];
    std::vector<Port>& ports = sending ? owner.outputs : owner.inputs;
    if (ports.size() == max_sockets) {
        blamed.fail(fmt::format("device {} {} on more than {} links, which is the limit",
                                in_quotes(owner.name), sending ? "sends" : "receives", max_sockets));
    }
    ports.push_back({channel, next_index_[{device, channel}]++});
    return {device, static_cast<std::uint16_t>(ports.size() - 1),
            !sending && channel == owner.type->side_input};
}

void Expansion::add_to_service(DeviceIndex service, SocketKeys sub_channel) {
    services_[service].push_back(std::move(sub_channel));
}

std::string Expansion::private_address() {
    return fmt::format("ipc://@weir-{}-{}", config_.instance, addresses_++);
}

DeviceConfig& Expansion::add_gateway(std::span<const End> ends, bool sending, const Value& keys) {
    if (config_.devices.size() == max_devices) {
        keys.fail(fmt::format("with its gateways the node has more than {} devices, which is the limit",
                              max_devices));
    }
    check_gateway_keys(keys, sending);
    DeviceConfig& first = config_.devices[ends.front().device];
    Port& port = (sending ? first.outputs : first.inputs)[ends.front().port];
    DeviceConfig gateway{.name = fmt::format("{}.{}.{}", first.name, port.channel, port.index)};
    while (std::ranges::count(config_.devices, gateway.name, &DeviceConfig::name) != 0) {
        gateway.name += '+';
    }
    // A socket that several devices share belongs to the gateway itself.
    port.served_by_gateway = ends.size() == 1;
    gateway.owner = port.served_by_gateway ? first.name : gateway.name;
    const SocketKeys served{port.served_by_gateway ? port.channel : sending ? "out" : "in", keys};
    Value device_keys = keys_with(first, {&served, 1});
    device_keys.set("channels",
                    transport::read_channels(device_keys, gateway.owner, config_.folder).document);
    const Value socket = transport::GatewaySocket::describe(
        gateway.owner, port.served_by_gateway ? port.index : 0, std::move(device_keys));
    gateway.channels = transport::GatewaySocket::read(socket);
    for (const transport::ChannelAddress& address : gateway.channels.sockets.front().addresses) {
        if (address.scheme == transport::ChannelAddress::Scheme::inproc) {
            keys.fail(
                fmt::format("nothing can reach {}, since each device is a process: use ipc:// or tcp://",
                            in_quotes(address.text())));
        }
    }
    gateway.options.set("socket", socket);
    gateway.options.set_place(keys.place());
    return config_.devices.emplace_back(std::move(gateway));
}

End Expansion::add_outlet(std::span<const End> senders, const Value& keys, std::size_t peers) {
    DeviceConfig& gateway = add_gateway(senders, true, keys);
    gateway.type = &protocol_of(keys).outlet();
    gateway.options.set("frames_per_message",
                        keys["frames_per_message"].is_null() ? 1U : keys["frames_per_message"]);
    gateway.options.set("peers", peers);
    return add_port(static_cast<DeviceIndex>(config_.devices.size() - 1), false, "frames", keys);
}

End Expansion::add_inlet(std::span<const End> receivers, const Value& keys) {
    DeviceConfig& gateway = add_gateway(receivers, false, keys);
    gateway.type = &protocol_of(keys).inlet();
    Value options = std::exchange(gateway.options, Value::map());
    // A downlink's `format` applies to only some of its streams, so it cannot size the pool.
    const bool format_sizes = !keys["format"].is_null() && protocol_of(keys).name == "plain";
    if (!format_sizes && keys["pool"].is_null()) {
        options.set("longest", std::min(protocol_of(keys).usual_longest,
                                        gateway.channels.sockets.front().max_message_size));
    }
    if (protocol_of(keys).driver != nullptr) {
        gateway.driver = &protocol_of(keys).driver();
        Value driver = std::exchange(options, Value::map());
        driver.set("type", gateway.driver->name);
        options.set_place(keys.place());
        options.set("driver", std::move(driver));
    }
    options.set("format", keys["format"]);
    options.set("pool", keys["pool"]);
    gateway.options =
        apply_schema(gateway.type->schema, options, "gateway " + in_quotes(gateway.name), config_.folder);
    return add_port(static_cast<DeviceIndex>(config_.devices.size() - 1), true, "frames", keys);
}

std::vector<Route> Expansion::finish() {
    for (std::size_t index = 0; index < declared_; ++index) {
        DeviceConfig& device = config_.devices[index];
        if (device.type->role == Role::service) {
            device.channels = transport::read_channels(
                keys_with(device, services_[static_cast<DeviceIndex>(index)]), device.name, config_.folder);
            device.options.set("channels", device.channels.document);
            continue;
        }
        // Remove the channel keys, so that workers which differ only in their addresses have equal options.
        for (const Option& option : transport::channel_device_schema()) {
            if (option.name != "allow_from" || device.type->parse_address == nullptr) {
                device.options.erase(option.name);
            }
        }
    }
    return std::move(routes_);
}

void flatten_for_replay(Value& document, const std::string& folder) {
    NodeConfig config{.folder = folder};
    config.devices = name_devices(document["devices"], folder);
    const auto has_messages = [](const DeviceConfig& device) {
        return device.options.has("channels") || device.type->role == Role::service;
    };
    if (std::ranges::none_of(config.devices, has_messages) &&
        to_json(document["links"]).find("://") == std::string::npos) {
        return;
    }
    Expansion expansion(config);
    expansion.add_declared_channels();
    for (const Value& link : document["links"].items()) {
        expansion.add_link(link);
    }
    const std::vector<Route> routes = expansion.finish();

    Value& devices = *document.find("devices");
    for (DeviceConfig& device : config.devices) {
        if (device.type->role == Role::service) {
            devices.erase(device.name);
            continue;
        }
        if (device.is_gateway()) {
            const bool incoming = device.type->kind == runtime::DeviceKind::source;
            device.options = incoming ? device.options : Value::map();
            device.options.erase("socket");
            device.options.erase("longest");
            device.options.set("type", incoming ? "readout" : "discard");
        }
        devices.set(device.declared_name(), device.options);
    }
    Value links = Value::list();
    for (const Route& route : routes) {
        // A stage's first worker stands for all of them.
        if (config.devices[route.from.device].replica > 1) {
            continue;
        }
        Value& link = links.push(Value::map());
        link.set_place(route.keys.place());
        link.set("from", config.devices[route.from.device].declared_name());
        Value& receivers = link.set("to", Value::list());
        for (const End& end : route.to) {
            const DeviceConfig& receiver = config.devices[end.device];
            const std::string& name = receiver.declared_name();
            if (receiver.replica <= 1) {
                receivers.push(end.side ? fmt::format("{}.{}", name, receiver.type->side_input) : name);
            }
        }
        for (const char* key : {"pattern", "queue", "when_full", "buffer"}) {
            link.set(key, route.keys[key]);
        }
    }
    document.set("links", std::move(links));
}

}  // namespace weir::node
