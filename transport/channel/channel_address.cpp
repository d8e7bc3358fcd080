#include <fmt/core.h>

#include "core/endpoint.h"
#include "core/error.h"
#include "core/text.h"
#include "transport/channel/channel_config.h"

namespace weir {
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
    Value rest(text.ends_with(":*") ? std::string(text.substr(0, text.size() - 1)) + "0" : std::string(text));
    rest.set_place(place.place());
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

}  // namespace weir
