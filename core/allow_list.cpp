#include "core/allow_list.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <optional>

#include "core/text.h"

namespace weir {
namespace {

using AddressBytes = std::array<std::uint8_t, 16>;

constexpr unsigned address_bits = 128;
constexpr unsigned ipv4_bits = 32;

std::optional<AddressBytes> parse_ip_address(std::string_view text) {
    // A link-local address may end with the name of its interface.
    const std::string bare(text.substr(0, text.find('%')));
    const std::string mapped = bare.find(':') == bare.npos ? "::ffff:" + bare : bare;
    AddressBytes address{};
    return ::inet_pton(AF_INET6, mapped.c_str(), address.data()) == 1 ? std::optional(address) : std::nullopt;
}

bool share_prefix(const AddressBytes& one, const AddressBytes& other, unsigned bits) {
    const unsigned whole = bits / 8;
    return std::equal(one.begin(), one.begin() + whole, other.begin()) &&
           (bits % 8 == 0 || (one[whole] ^ other[whole]) >> (8 - bits % 8) == 0);
}

bool is_loopback_address(const AddressBytes& address) {
    constexpr unsigned loopback_prefix = address_bits - ipv4_bits + 8;
    return address == parse_ip_address("::1") ||
           share_prefix(address, *parse_ip_address("127.0.0.0"), loopback_prefix);
}

bool is_own_address(const AddressBytes& address) {
    ifaddrs* first = nullptr;
    ::getifaddrs(&first);
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
    for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
        std::array<char, NI_MAXHOST> text{};
        if (each->ifa_addr != nullptr &&
            ::getnameinfo(each->ifa_addr, sizeof(sockaddr_in6), text.data(), text.size(), nullptr, 0,
                          NI_NUMERICHOST) == 0 &&
            parse_ip_address(text.data()) == address) {
            return true;
        }
    }
    return false;
}

}  // namespace

bool is_loopback(std::string_view host) {
    const std::optional<AddressBytes> address = parse_ip_address(host);
    return address ? is_loopback_address(*address) : host == "localhost" || host == "lo";
}

AllowList::AllowList(const Value& given) {
    if (given.is_list() && given.items().empty()) {
        given.fail("'allow_from' is empty: list addresses and networks, or give 'any'");
    }
    for (const Value& item : given.items()) {
        const std::string joined = item.as_text();
        for (const std::string_view text : split(joined, ',')) {
            if (lower_case(text) == "any") {
                everyone_ = true;
                continue;
            }
            const std::size_t slash = text.find('/');
            const std::optional<AddressBytes> address = parse_ip_address(text.substr(0, slash));
            const unsigned most = text.find(':') == text.npos ? ipv4_bits : address_bits;
            unsigned bits = most;
            const char* end = text.data() + text.size();
            const bool has_length =
                slash == text.npos || std::from_chars(text.data() + slash + 1, end, bits) ==
                                          std::from_chars_result{end, std::errc()};
            if (!address || !has_length || bits > most) {
                item.fail(fmt::format(
                    "'allow_from' takes IP addresses, networks such as 10.1.0.0/16, or 'any', but not {}",
                    in_quotes(text)));
            }
            networks_.push_back({*address, address_bits - most + bits});
        }
    }
}

bool AllowList::admits(std::string_view peer) const {
    // libzmq names a peer on a Unix socket "localhost:UID:GID:PID".
    if (everyone_ || peer.starts_with("localhost")) {
        return true;
    }
    const std::optional<AddressBytes> address = parse_ip_address(peer);
    if (!address) {
        return false;
    }
    if (networks_.empty()) {
        return is_loopback_address(*address) || is_own_address(*address);
    }
    return std::ranges::any_of(networks_, [&address](const Network& network) {
        return share_prefix(*address, network.address, network.prefix_bits);
    });
}

}  // namespace weir
