#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/options/value.h"

namespace weir {

/// Whether a socket bound to this host or interface is reachable only from this machine.
bool is_loopback(std::string_view host);

/// The hosts that may connect to a socket, from the key `allow_from`. By default only this host may.
class AllowList {
public:
    AllowList() = default;
    /// Parses `any`, or addresses and networks such as 10.1.0.0/16. Throws UsageError.
    explicit AllowList(const Value& given);

    bool admits_everyone() const { return everyone_; }
    /// `peer` is an IP address as text. A peer on a Unix socket has none, and is always admitted.
    bool admits(std::string_view peer) const;

private:
    /// An IPv4 address is kept in its IPv6-mapped form.
    struct Network {
        std::array<std::uint8_t, 16> address{};
        unsigned prefix_bits = 0;
    };

    bool everyone_ = false;
    std::vector<Network> networks_;
};

}  // namespace weir
