// Decides which of the devices' own `channels` become supervised edges, and which need a gateway.

#include <fmt/core.h>

#include <algorithm>

#include "core/options/make_value.h"
#include "core/text.h"
#include "node/config/expansion.h"
#include "node/config/node_config.h"
#include "node/config/schema.h"

namespace weir::node {
namespace {

bool is_this_host(const transport::ChannelAddress& address) {
    return address.name == "localhost" || address.name == "::1" || address.name.starts_with("127.");
}

bool reaches(const transport::ChannelAddress& connecting, const transport::ChannelAddress& bound) {
    if (connecting.binds || !bound.binds || connecting.scheme != bound.scheme ||
        connecting.port != bound.port) {
        return false;
    }
    if (connecting.scheme != transport::ChannelAddress::Scheme::tcp || connecting.name == bound.name) {
        return connecting.name == bound.name;
    }
    const bool on_loopback = is_this_host(bound) || bound.name == "*" || bound.name == "0.0.0.0" ||
                             bound.name == "::" || bound.name == "lo";
    return on_loopback && is_this_host(connecting);
}

bool leads_to(const transport::ChannelAddress& address, const transport::SocketConfig& socket,
              const transport::SocketConfig& other) {
    return &socket != &other && socket.transport == other.transport &&
           transport::are_partners(socket.type, other.type) &&
           std::ranges::any_of(other.addresses, [&](const transport::ChannelAddress& theirs) {
               return reaches(address, theirs) || reaches(theirs, address);
           });
}

/// An xpub receives only subscriptions, which are no data and so do not keep a device running.
bool takes_data(const transport::SocketConfig& socket) {
    return can_receive(socket.type) && socket.type != transport::SocketType::xpub;
}

bool gives_data(const transport::SocketConfig& socket) {
    return can_send(socket.type) && socket.type != transport::SocketType::xsub;
}

/// Whether one of the two connects to where the other binds, and their types may talk.
bool meet(const transport::SocketConfig& one, const transport::SocketConfig& other) {
    return std::ranges::any_of(one.addresses, [&](const transport::ChannelAddress& address) {
        return leads_to(address, one, other);
    });
}

/// Whether each address of `socket` leads to one of `others`.
bool is_surrounded(const transport::SocketConfig& socket,
                   std::span<const transport::SocketConfig* const> others) {
    return std::ranges::all_of(socket.addresses, [&](const transport::ChannelAddress& address) {
        return std::ranges::any_of(
            others, [&](const transport::SocketConfig* other) { return leads_to(address, socket, *other); });
    });
}

struct Declared {
    DeviceIndex device = 0;
    transport::SocketConfig socket;
    bool sends = false;
    bool supervised = false;
    End end;
};

bool pair_sends(const transport::SocketConfig& socket, const DeviceConfig& device) {
    if (device.type->role != Role::stage) {
        return device.type->role == Role::readout;
    }
    const auto is_named = [name = lower_case(socket.channel)](std::string_view word) {
        return name.starts_with(word) || name.ends_with(word);
    };
    if (is_named("out") == (is_named("in") || socket.channel == device.type->side_input)) {
        socket.keys.fail(
            fmt::format("nothing says which way frames go on the pair {} of device {}: let its name start or "
                        "end with 'in' "
                        "or 'out'",
                        in_quotes(socket.channel), in_quotes(device.name)));
    }
    return is_named("out");
}

/// Whether the device sends frames on this sub-channel, as opposed to receiving them.
bool sends_frames(const transport::SocketConfig& socket, const DeviceConfig& device) {
    const auto refuse = [&](std::string_view cause) {
        socket.keys.fail(fmt::format("{} of device {} cannot be a {}: a {} {}", socket.name(),
                                     in_quotes(device.name), to_text(socket.type), device.type->name, cause));
    };
    const bool one_way = transport::can_send(socket.type) != transport::can_receive(socket.type);
    if (!one_way && socket.type != transport::SocketType::pair) {
        refuse("moves frames, on push, pull, pub, sub or pair");
    }
    const bool sends = one_way ? transport::can_send(socket.type) : pair_sends(socket, device);
    if (device.type->role == (sends ? Role::sink : Role::readout)) {
        refuse(sends ? "has no output" : "has no input");
    }
    return sends;
}

/// Whether the sub-channel can become a supervised link. Subscriptions, history and `record` need a gateway.
bool may_be_supervised(const transport::SocketConfig& socket) {
    return socket.transport == transport::Transport::shmem && socket.subscribe.empty() &&
           socket.history == 0 && socket.record.empty();
}

/// An edge has no name that another process could reach, so a sub-channel is supervised only with all its
/// peers.
void settle(std::vector<Declared>& all) {
    for (bool changed = true; std::exchange(changed, false);) {
        for (Declared& each : all) {
            std::vector<const transport::SocketConfig*> peers;
            bool fits = each.supervised;
            for (const Declared& other : all) {
                if (fits && meet(each.socket, other.socket)) {
                    peers.push_back(&other.socket);
                    fits = other.supervised && other.sends != each.sends;
                }
            }
            fits = fits && is_surrounded(each.socket, peers);
            changed |= fits != std::exchange(each.supervised, fits);
        }
    }
}

WhenFull usual_when_full(const transport::SocketConfig& socket) {
    return socket.type == transport::SocketType::pub ? WhenFull::drop_newest : WhenFull::block;
}

Value route_keys(const transport::SocketConfig& sender, std::string_view pattern, std::uint32_t queue,
                 WhenFull when_full) {
    Value keys = placed(Value::map(), sender.keys.place());
    keys.set("pattern", pattern);
    keys.set("queue", std::min(queue, max_queue));
    keys.set("when_full", link_choices("when_full")[static_cast<std::size_t>(when_full)]);
    return keys;
}

Route supervised_route(const Declared& sender, const std::vector<Declared>& all, const NodeConfig& config) {
    const transport::SocketConfig& socket = sender.socket;
    Route route{.from = sender.end};
    std::optional<WhenFull> when_full = socket.when_full;
    std::uint32_t queue = socket.snd_buf_size;
    for (const Declared& other : all) {
        if (meet(socket, other.socket)) {
            route.to.push_back(other.end);
            when_full = when_full ? when_full : other.socket.when_full;
            if (config.devices[other.device].type->never_blocks && !when_full) {
                when_full = WhenFull::drop_newest;
                queue = tap_queue;
            }
        }
    }
    route.keys = route_keys(socket, to_text(socket.type), queue, when_full.value_or(usual_when_full(socket)));
    return route;
}

/// The socket itself does what its `when_full` says, and counts its drops.
Route gateway_route(const Declared& each, Expansion& expansion) {
    const transport::SocketConfig& socket = each.socket;
    const bool to_tap = expansion.config().devices[each.device].type->never_blocks;
    Value keys = route_keys(socket, "push", to_tap ? tap_queue : Edge().queue,
                            to_tap ? WhenFull::drop_newest : WhenFull::block);
    if (each.sends) {
        // What the ledger calls delivered must reach a peer that is there, however slowly it reads.
        Value socket_keys = socket.keys;
        if (socket.when_full.value_or(usual_when_full(socket)) == WhenFull::block &&
            socket.linger == transport::SocketConfig().linger) {
            socket_keys.set("linger", "forever");
        }
        return {each.end, {expansion.add_outlet({&each.end, 1}, socket_keys)}, std::move(keys)};
    }
    return {expansion.add_inlet({&each.end, 1}, socket.keys), {each.end}, std::move(keys)};
}

}  // namespace

void Expansion::add_declared_channels() {
    std::vector<Declared> all;
    for (DeviceIndex index = 0; index < static_cast<DeviceIndex>(declared_); ++index) {
        DeviceConfig& device = config_.devices[index];
        for (transport::SocketConfig& socket :
             transport::read_channels(device.options, device.name, config_.folder).sockets) {
            Declared& each = all.emplace_back(Declared{index, std::move(socket)});
            if (device.type->role == Role::service) {
                add_to_service(index, {each.socket.channel, each.socket.keys});
                continue;
            }
            each.sends = sends_frames(each.socket, device);
            each.supervised = may_be_supervised(each.socket);
            each.end = add_port(index, each.sends, each.socket.channel, each.socket.keys);
            (each.sends ? device.outputs : device.inputs).back().rate_logging = each.socket.rate_logging;
        }
    }
    settle(all);
    for (const Declared& each : all) {
        if (config_.devices[each.device].type->role == Role::service || (each.supervised && !each.sends)) {
            continue;
        }
        add_route(each.supervised ? supervised_route(each, all, config_) : gateway_route(each, *this));
    }
}

void find_peers(NodeConfig& config) {
    std::vector<const transport::SocketConfig*> sockets;
    std::vector<DeviceIndex> servers;
    for (std::size_t index = 0; index < config.devices.size(); ++index) {
        for (const transport::SocketConfig& socket : config.devices[index].channels.sockets) {
            sockets.push_back(&socket);
            servers.push_back(static_cast<DeviceIndex>(index));
        }
    }
    for (std::size_t at = 0; at < sockets.size(); ++at) {
        const transport::SocketConfig& socket = *sockets[at];
        MessagePeers& peers = config.devices[servers[at]].peers;
        const bool outside = !is_surrounded(socket, sockets);
        peers.hears_outside |= outside && takes_data(socket);
        peers.tells_outside |= outside && gives_data(socket);
        peers.needs_receivers |= gives_data(socket) && socket.type != transport::SocketType::pub &&
                                 socket.type != transport::SocketType::xpub;
        for (std::size_t other = 0; other < sockets.size(); ++other) {
            if (servers[other] != servers[at] && gives_data(socket) && meet(socket, *sockets[other])) {
                peers.receivers.push_back(servers[other]);
                config.devices[servers[other]].peers.senders.push_back(servers[at]);
            }
        }
    }
}

}  // namespace weir::node
