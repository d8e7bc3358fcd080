#include <fmt/core.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "cli/command.h"
#include "cli/doctor/attachment.h"
#include "cli/doctor/checks.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/options/units.h"
#include "drivers/dpdk/settings.h"

namespace weir::cli::doctor {
namespace {

constexpr std::size_t usual_mtu = 1500;
constexpr std::size_t jumbo_mtu = 9000;

Fd udp_socket(int family = AF_INET) {
    return Fd(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

/// Asks the kernel, since /sys may show another network namespace.
ifreq ask_interface(const std::string& name, unsigned long question) {
    ifreq request{};
    name.copy(request.ifr_name, IFNAMSIZ - 1);
    if (::ioctl(udp_socket().get(), question, &request) != 0) {
        throw_errno("cannot look at the interface " + name);
    }
    return request;
}

std::size_t mtu_of(const std::string& name) {
    return static_cast<std::size_t>(ask_interface(name, SIOCGIFMTU).ifr_mtu);
}

/// Asks for the buffer as the driver will, since what is granted depends on this user's privileges.
Finding buffer_finding(const node::DeviceConfig& device) {
    const ByteCount wanted = device.options["driver"]["buffer"].as_size();
    const Fd socket = udp_socket();
    if (!set_socket_option(socket.get(), SOL_SOCKET, SO_RCVBUFFORCE, static_cast<int>(wanted))) {
        set_socket_option(socket.get(), SOL_SOCKET, SO_RCVBUF, static_cast<int>(wanted));
    }
    int doubled = 0;
    socklen_t size = sizeof doubled;
    ::getsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &doubled, &size);
    // The kernel's largest buffer is one byte short of 1 GiB.
    const ByteCount granted = static_cast<ByteCount>(doubled) / 2;
    if (granted >= std::min(wanted, gib - 1)) {
        return {Level::ok, "socket_buffer", device.name, "the kernel grants " + size_text(wanted)};
    }
    return {Level::problem, "socket_buffer", device.name,
            fmt::format("the kernel grants {} of the {} in `buffer`, so a burst loses datagrams sooner",
                        size_text(granted), size_text(wanted)),
            fmt::format("sudo sysctl -w net.core.rmem_max={}", wanted)};
}

/// `cure` makes the command that sets an MTU.
template <class Cure>
Finding mtu_finding(const node::DeviceConfig& device, const std::string& holder, std::size_t mtu,
                    const Cure& cure) {
    const format::Format format = format::Format::parse(device.options["format"]);
    const Value& listen = device.options["driver"]["listen"];
    const bool is_ipv6 = !listen.is_null() && parse_endpoint(listen).host.find(':') != std::string::npos;
    const std::size_t headers = is_ipv6 ? 48 : 28;
    const std::size_t needed = format.longest() + headers;
    const std::string text = fmt::format("{} has an MTU of {}", holder, mtu);
    if (format.length() == format::Format::Length::fixed && needed > mtu) {
        return {Level::problem, "mtu", device.name,
                fmt::format("{}, but a frame of {} bytes needs {}", text, format.longest(), needed),
                cure(std::max(needed, jumbo_mtu))};
    }
    if (needed > mtu && mtu <= usual_mtu) {
        return {Level::warning, "mtu", device.name,
                fmt::format("{}. If the board sends datagrams of more than {} bytes, they are lost", text,
                            mtu - std::min(mtu, headers)),
                cure(jumbo_mtu)};
    }
    return {Level::ok, "mtu", device.name, text};
}

void check_interfaces(const node::DeviceConfig& device, Findings& findings) {
    const std::vector<std::string> names = interfaces_of(device);
    if (names.empty()) {
        return;
    }
    // Of several, the board is taken to be on the one with the largest MTU.
    const std::string& name = *std::ranges::max_element(names, {}, mtu_of);
    const std::string word = shell_word(name);
    const auto flags = ask_interface(name, SIOCGIFFLAGS).ifr_flags;
    if ((flags & IFF_UP) == 0) {
        findings.push_back({Level::problem, "interface", device.name, name + " is down",
                            fmt::format("sudo ip link set dev {} up", word)});
    } else if ((flags & IFF_RUNNING) == 0 && names.size() == 1) {
        findings.push_back({Level::warning, "interface", device.name,
                            name + " has no carrier. Check its cable, and that the board is on", "",
                            "ip link show dev " + word});
    }
    const std::string holder =
        names.size() == 1 ? name : name + ", the best of the interfaces that it listens on,";
    findings.push_back(mtu_finding(device, holder, mtu_of(name), [&word](std::size_t mtu) {
        return fmt::format("sudo ip link set dev {} mtu {}", word, mtu);
    }));
}

/// Many boards take a single connection, so none is made. Connecting a UDP socket sends nothing.
Finding route_finding(const node::DeviceConfig& device) {
    const Endpoint board = parse_endpoint(device.options["driver"]["connect"], 24);
    try {
        const SocketAddress address = resolve(board);
        const Fd socket = udp_socket(address.family());
        if (::connect(socket.get(), address.get(), address.size) != 0) {
            const std::string cause = errno_text();
            return {Level::problem,
                    "route",
                    device.name,
                    fmt::format("cannot reach {}: {}", board.host, cause),
                    "",
                    "ip route"};
        }
    } catch (const Error& error) {
        return {Level::problem, "route", device.name,
                error.what(),   "",      "getent hosts " + shell_word(board.host)};
    }
    return {Level::ok, "route", device.name,
            fmt::format("a route leads to {}, which was not contacted", board.host)};
}

}  // namespace

void check_network(const CheckContext& context, Findings& findings) {
    for (const node::DeviceConfig& device : context.config.devices) {
        if (driver_of(device) == "udp") {
            findings.push_back(buffer_finding(device));
        } else if (driver_of(device) == "tcp") {
            findings.push_back(route_finding(device));
        } else if (driver_of(device) == "dpdk") {
            findings.push_back(
                mtu_finding(device, "the driver", drivers::DpdkSettings(device.options["driver"]).mtu,
                            [&](std::size_t mtu) {
                                return context.run_with(device, "driver.mtu", std::to_string(mtu));
                            }));
        }
        try {
            check_interfaces(device, findings);
        } catch (const Error& error) {
            findings.push_back(
                {Level::problem, "interface", device.name, error.what(), "", "ip -brief address"});
        }
    }
}

}  // namespace weir::cli::doctor
