#include "core/ip_address.h"

#include <arpa/inet.h>
#include <netinet/in.h>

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

}  // namespace weir
