#include "node/config/peers.h"

#include <algorithm>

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

/// Subscriptions travel against the messages, and keep no device alive.
bool takes_data(const transport::SocketConfig& socket) {
    return can_receive(socket.type) && socket.type != transport::SocketType::xpub;
}

bool gives_data(const transport::SocketConfig& socket) {
    return can_send(socket.type) && socket.type != transport::SocketType::xsub;
}

}  // namespace

bool meet(const transport::SocketConfig& one, const transport::SocketConfig& other) {
    return std::ranges::any_of(one.addresses, [&](const transport::ChannelAddress& address) {
        return leads_to(address, one, other);
    });
}

bool is_surrounded(const transport::SocketConfig& socket,
                   std::span<const transport::SocketConfig* const> others) {
    return std::ranges::all_of(socket.addresses, [&](const transport::ChannelAddress& address) {
        return std::ranges::any_of(
            others, [&](const transport::SocketConfig* other) { return leads_to(address, socket, *other); });
    });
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
