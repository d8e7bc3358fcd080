#include <fmt/core.h>

#include "core/error.h"
#include "core/fd.h"
#include "core/shell.h"
#include "drivers/host/host.h"
#include "drivers/tcp/tcp.h"

namespace weir::drivers {
namespace {

/// Many boards take a single connection, so none is made. Connecting a UDP socket sends nothing.
Finding route_finding(const CheckedReadout& board) {
    const Endpoint peer = parse_endpoint(board.options["connect"], sitcp_port);
    try {
        const SocketAddress address = resolve(peer);
        const Fd socket(::socket(address.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
        if (::connect(socket.get(), address.get(), address.size) != 0) {
            const std::string cause = errno_text();
            return {Level::problem,
                    "route",
                    board.device,
                    fmt::format("cannot reach {}: {}", peer.host, cause),
                    "",
                    "ip route"};
        }
    } catch (const Error& error) {
        return {Level::problem, "route", board.device,
                error.what(),   "",      "getent hosts " + shell_word(peer.host)};
    }
    return {Level::ok, "route", board.device,
            fmt::format("a route leads to {}, which was not contacted", peer.host)};
}

}  // namespace

const readout::DriverDescription& tcp_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"connect", "192.168.10.16:24"}},
        .check_network = [](const CheckedReadout& board,
                            Findings& findings) { findings.push_back(route_finding(board)); },
    };
    return description;
}

}  // namespace weir::drivers
