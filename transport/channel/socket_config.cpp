#include "transport/channel/socket_config.h"

#include <fmt/core.h>

#include <array>

#include <algorithm>

#include "core/allow_list.h"

namespace weir {

std::string_view to_text(SocketType type) {
    constexpr std::array<std::string_view, 12> names{"push", "pull",   "pub",    "sub",  "req",  "rep",
                                                     "pair", "dealer", "router", "xpub", "xsub", "mux"};
    return names.at(static_cast<std::size_t>(type));
}

std::string_view to_text(Transport transport) {
    return transport == Transport::shmem ? "shmem" : "zeromq";
}

bool can_send(SocketType type) {
    return type != SocketType::pull && type != SocketType::sub;
}

bool can_receive(SocketType type) {
    return type != SocketType::push && type != SocketType::pub;
}

bool are_partners(SocketType one, SocketType other) {
    using enum SocketType;
    const auto leads = [](SocketType from, SocketType to) {
        switch (from) {
            case push:
                return to == pull;
            case pub:
            case xpub:
                return to == sub || to == xsub;
            case req:
                return to == rep || to == router;
            case dealer:
                return to == rep || to == router || to == dealer;
            case pair:
            case router:
            case mux:
                return to == from;
            default:
                return false;
        }
    };
    return leads(one, other) || leads(other, one);
}

std::string ChannelAddress::text() const {
    if (scheme != Scheme::tcp) {
        return (scheme == Scheme::ipc ? "ipc://" : "inproc://") + name;
    }
    return name.find(':') == std::string::npos ? fmt::format("tcp://{}:{}", name, port)
                                               : fmt::format("tcp://[{}]:{}", name, port);
}

bool SocketConfig::checks_addresses() const {
    return transport == Transport::zeromq && keys["curve"].is_null() &&
           std::ranges::any_of(addresses, [](const ChannelAddress& address) {
               return address.binds && address.scheme == ChannelAddress::Scheme::tcp &&
                      !is_loopback(address.name);
           });
}

}  // namespace weir
