#include "core/endpoint.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>

#include "core/error.h"
#include "core/text.h"

namespace weir {

IpAddress IpAddress::of(const sockaddr& address) {
    const auto* bytes = reinterpret_cast<const std::byte*>(&address);
    if (address.sa_family == AF_INET) {
        return v4(bytes + offsetof(sockaddr_in, sin_addr));
    }
    return address.sa_family == AF_INET6 ? v6(bytes + offsetof(sockaddr_in6, sin6_addr)) : IpAddress();
}

std::string IpAddress::text() const {
    const ByteView bytes = bytes_of(words);
    const bool is_v4 = *this == v4(&bytes[12]);
    std::array<char, INET6_ADDRSTRLEN> text{};
    ::inet_ntop(is_v4 ? AF_INET : AF_INET6, &bytes[is_v4 ? 12 : 0], text.data(), text.size());
    return text.data();
}

namespace {

bool looks_like_port(std::string_view text) {
    return !text.empty() && text.size() <= 6 && text[0] <= '9' &&
           lower_case(text).find_first_not_of(text.starts_with("0x") ? "0123456789xabcdef" : "0123456789_") ==
               text.npos;
}

}  // namespace

std::string Endpoint::text() const {
    return host.find(':') == host.npos ? fmt::format("{}:{}", host, port)
                                       : fmt::format("[{}]:{}", host, port);
}

Endpoint parse_endpoint(const Value& value, std::optional<std::uint16_t> usual_port, std::string_view hint) {
    std::string text(trimmed(value.as_text()));
    if (usual_port && !text.empty() && (text.find(':') == text.npos || text.ends_with(']'))) {
        text += fmt::format(":{}", *usual_port);
    }
    const std::size_t colon = text.rfind(':');
    const std::string host = colon == text.npos ? "" : text.substr(0, colon);
    const bool bracketed = host.starts_with('[') && host.ends_with(']');
    Value port(text.substr(colon + 1));
    port.set_place(value.place());
    if (host.find_first_of(bracketed ? "/ " : "/ :[]") != host.npos || !looks_like_port(port.as_text()) ||
        port.as_count() > UINT16_MAX) {
        value.fail(
            fmt::format("expected an address such as 127.0.0.1:9410 or \"[::1]:9410\", with a port up to "
                        "65535, {}but found {}",
                        hint, value.describe()));
    }
    return {bracketed     ? host.substr(1, host.size() - 2)
            : host == "*" ? "0.0.0.0"
                          : host,
            static_cast<std::uint16_t>(port.as_count())};
}

bool SocketAddress::is_multicast() const {
    if (family() == AF_INET6) {
        return reinterpret_cast<const sockaddr_in6&>(storage).sin6_addr.s6_addr[0] == 0xff;
    }
    return IN_MULTICAST(ntohl(reinterpret_cast<const sockaddr_in&>(storage).sin_addr.s_addr));
}

SocketAddress resolve(const Endpoint& endpoint) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_family = AF_UNSPEC, .ai_socktype = SOCK_DGRAM};
    addrinfo* found = nullptr;
    const char* host = endpoint.host.empty() ? "0.0.0.0" : endpoint.host.c_str();
    if (const int error = ::getaddrinfo(host, std::to_string(endpoint.port).c_str(), &hints, &found);
        error != 0) {
        throw Error(
            fmt::format("cannot find the host {}: {}", in_quotes(host), lower_case(::gai_strerror(error))));
    }
    const addrinfo* best = found;
    for (const addrinfo* each = found; each != nullptr && best->ai_family != AF_INET; each = each->ai_next) {
        best = each->ai_family == AF_INET ? each : best;
    }
    SocketAddress address{.size = best->ai_addrlen};
    std::memcpy(&address.storage, best->ai_addr, best->ai_addrlen);
    ::freeaddrinfo(found);
    return address;
}

std::uint16_t local_port(int socket) {
    // The port lies at the same offset in both families.
    sockaddr_in6 address{};
    socklen_t size = sizeof address;
    ::getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
    return ntohs(address.sin6_port);
}

bool set_socket_option(int socket, int level, int name, int value) {
    return ::setsockopt(socket, level, name, &value, sizeof value) == 0;
}

}  // namespace weir
