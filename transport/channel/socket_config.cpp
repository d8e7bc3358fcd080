#include "transport/channel/socket_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/allow_list.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/options/make_value.h"
#include "core/text.h"
#include "transport/channel/channel_config.h"

namespace weir::transport {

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

namespace {

constexpr std::string_view after_scheme = "://";

/// A comma in the name of a folder, as in "ipc:///data/a,b/socket", is part of the path.
std::vector<std::string_view> split_addresses(std::string_view text) {
    std::vector<std::string_view> pieces;
    for (const std::string_view piece : split(text, ',')) {
        if (!pieces.empty() && pieces.back().find("ipc:///") != text.npos &&
            piece.find(after_scheme) == text.npos && !piece.empty()) {
            pieces.back() = {pieces.back().begin(), piece.end()};
        } else {
            pieces.push_back(piece);
        }
    }
    return pieces;
}

void read_host_and_port(ChannelAddress& address, std::string_view text, const Value& place) {
    Value rest =
        placed(text.ends_with(":*") ? std::string(text.substr(0, text.size() - 1)) + "0" : std::string(text),
               place.place());
    const Endpoint endpoint = parse_endpoint(rest);
    address.name = text.starts_with("*:") ? "*" : endpoint.host.empty() ? "127.0.0.1" : endpoint.host;
    address.port = endpoint.port;
    if (!address.binds && (address.name == "*" || address.port == 0)) {
        place.fail(fmt::format("cannot connect to {}: name a host and a port, or bind it", in_quotes(text)));
    }
}

ChannelAddress parse_address(std::string_view text, bool binds, const Value& place) {
    ChannelAddress address{.binds = binds};
    if (text.find_first_of("@+>") == 0) {
        address.binds = text[0] == '@';
        text = trimmed(text.substr(1));
    }
    const std::size_t end = text.find(after_scheme);
    if (end == text.npos || end + after_scheme.size() == text.size() || text.find('\0') != text.npos) {
        place.fail(
            "expected an address such as tcp://127.0.0.1:5555, ipc://PATH or inproc://NAME, but found " +
            in_quotes(text));
    }
    const std::string scheme = lower_case(text.substr(0, end));
    const std::string_view rest = text.substr(end + after_scheme.size());
    if (rest.find(after_scheme) != text.npos) {
        place.fail(fmt::format("{} holds several addresses: join them by commas", in_quotes(text)));
    }
    if (scheme == "tcp") {
        read_host_and_port(address, rest, place);
        return address;
    }
    if (scheme != "ipc" && scheme != "inproc") {
        constexpr std::string_view schemes[] = {"tcp", "ipc", "inproc"};
        place.fail(
            fmt::format("unknown kind of address {}{}", in_quotes(scheme), suggestion(scheme, schemes)));
    }
    if (scheme == "ipc" && rest == "*") {
        place.fail("'ipc://*' names no file: give a path");
    }
    address.scheme = scheme == "ipc" ? ChannelAddress::Scheme::ipc : ChannelAddress::Scheme::inproc;
    address.name = rest;
    return address;
}

}  // namespace

std::vector<ChannelAddress> parse_addresses(const Value& text, bool binds) {
    std::vector<ChannelAddress> addresses;
    for (const Value& item : text.items()) {
        const std::string joined = item.as_text();
        for (const std::string_view piece : split_addresses(joined)) {
            addresses.push_back(parse_address(piece, binds, item));
        }
    }
    if (addresses.empty()) {
        text.fail("expected an address, but found none");
    }
    return addresses;
}

}  // namespace weir::transport
