#include <fmt/core.h>
#include <net/if.h>

#include <algorithm>

#include "cli/doctor/checks.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/text.h"

namespace weir::cli::doctor {
namespace {

/// A port that the node will bind.
struct Claim : readout::PortUse {
    /// A device, or the key at the top of the file.
    std::string owner;
    /// When it is taken, the node uses another.
    bool movable = false;

    bool is_wildcard() const {
        return endpoint.host.empty() || endpoint.host == "0.0.0.0" || endpoint.host == "::";
    }
    bool collides_with(const Claim& other) const {
        return udp == other.udp && endpoint.port == other.endpoint.port && !(multicast && other.multicast) &&
               (interface.empty() || other.interface.empty() || interface == other.interface) &&
               (is_wildcard() || other.is_wildcard() || endpoint.host == other.endpoint.host);
    }
};

void add_claims(const CheckContext& context, const node::DeviceConfig& device, std::vector<Claim>& claims) {
    if (const auto& port = context.use_of(device).port) {
        claims.push_back({*port, device.name});
    }
    if (device.type->parse_address != nullptr) {
        claims.push_back({{device.type->parse_address(device.options["address"])}, device.name});
    }
    for (const transport::SocketConfig& socket : device.channels.sockets) {
        for (const transport::ChannelAddress& address : socket.addresses) {
            if (address.binds && address.scheme == transport::ChannelAddress::Scheme::tcp &&
                socket.transport == transport::Transport::zeromq) {
                const bool is_interface = ::if_nametoindex(address.name.c_str()) != 0;
                const readout::PortUse port{
                    .endpoint = {is_interface || address.name == "*" ? "0.0.0.0" : address.name,
                                 address.port},
                    .interface = is_interface ? address.name : ""};
                claims.push_back({port, device.name, socket.auto_bind});
            }
        }
    }
}

std::vector<Claim> claims_of(const CheckContext& context) {
    const node::NodeConfig& config = context.config;
    std::vector<Claim> claims;
    for (const node::DeviceConfig& device : config.devices) {
        add_claims(context, device, claims);
    }
    if (const Value& listen = config.document["control"]["listen"]; !listen.is_null()) {
        claims.push_back({{parse_endpoint(listen)}, "control"});
    }
    if (const auto& http = config.monitoring) {
        claims.push_back({{Endpoint{http->host, http->port}}, "monitoring", http->is_default});
    }
    return claims;
}

/// Binds for a moment, without listening or joining a group, and returns the errno value or 0.
int try_bind(Claim& claim) {
    const SocketAddress address = resolve(claim.endpoint);
    claim.multicast = claim.multicast || address.is_multicast();
    const Fd socket(::socket(address.family(), (claim.udp ? SOCK_DGRAM : SOCK_STREAM) | SOCK_CLOEXEC, 0));
    if (!socket) {
        return errno;
    }
    set_socket_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, !claim.udp || claim.multicast ? 1 : 0);
    if (const unsigned index = ::if_nametoindex(claim.interface.c_str()); index != 0) {
        set_socket_option(socket.get(), SOL_SOCKET, SO_BINDTOIFINDEX, static_cast<int>(index));
    }
    return ::bind(socket.get(), address.get(), address.size) == 0 ? 0 : errno;
}

Finding port_finding(Claim& claim, std::span<const Claim> earlier) {
    const std::uint16_t port = claim.endpoint.port;
    const std::string name = fmt::format("{} {}", claim.udp ? "UDP" : "TCP", claim.endpoint.text());
    Finding finding{Level::problem, "port", claim.owner};
    int cause = 0;
    try {
        cause = try_bind(claim);
    } catch (const Error& error) {
        return {Level::problem, "port", claim.owner, error.what(), "", "ip -brief address"};
    }
    const auto rival =
        std::ranges::find_if(earlier, [&](const Claim& other) { return claim.collides_with(other); });
    if (cause == EADDRINUSE) {
        finding.text = name + " is taken: stop the program that has it, which may be this node";
        finding.look = fmt::format("sudo ss -{}lpn sport = :{}", claim.udp ? 'u' : 't', port);
    } else if (cause == EACCES) {
        finding.text = name + " needs CAP_NET_BIND_SERVICE";
        finding.fix = fmt::format("sudo sysctl -w net.ipv4.ip_unprivileged_port_start={}", port);
    } else if (cause != 0) {
        finding.text =
            fmt::format("cannot bind {}: {}. It must be an address of this host", name, errno_text(cause));
        finding.look = "ip -brief address";
    } else if (port != 0 && rival != earlier.end()) {
        finding.text =
            fmt::format("{} binds {} too: give one of them another port", in_quotes(rival->owner), name);
    } else {
        return {Level::ok, "port", claim.owner, name + " is free"};
    }
    if (claim.movable && (cause == 0 || cause == EADDRINUSE)) {
        finding.level = Level::warning;
        finding.text = name + " is taken, so it will use another port";
    }
    return finding;
}

}  // namespace

void check_ports(const CheckContext& context, Findings& findings) {
    std::vector<Claim> claims = claims_of(context);
    for (std::size_t i = 0; i < claims.size(); ++i) {
        findings.push_back(port_finding(claims[i], std::span(claims).first(i)));
    }
}

}  // namespace weir::cli::doctor
