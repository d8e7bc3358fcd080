#include <fmt/core.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "core/error.h"
#include "core/options/units.h"
#include "core/text.h"
#include "drivers/drivers.h"
#include "drivers/host/network.h"
#include "drivers/udp/datagram_reader.h"
#include "drivers/udp/udp_socket.h"
#include "readout/board.h"

namespace weir::drivers {
namespace {

/// What outlives the process.
struct State {
    DatagramReader::State reader;
    KernelDrops::State drops;
};

/// Opens the socket, or takes over the one that the node has kept.
UdpSocket open_socket(const readout::BoardContext& context, bool begins_run) {
    if (context.kept < 0) {
        UdpSocket socket(context.options);
        context.keep(socket.fd());
        return socket;
    }
    UdpSocket socket(Fd::copy_of(context.kept));
    if (begins_run) {
        context.counters
            .get(readout::stale_counter, "Datagrams that came before the run, and are no part of it")
            .add(socket.discard_waiting());
    }
    return socket;
}

class UdpBoard final : public readout::Board {
public:
    UdpBoard(const readout::BoardContext& context, State& state)
        : socket_(open_socket(context, !state.drops.has_baseline)),
          watch_(context.waiter, socket_.fd()),
          drops_(socket_, state.drops, context.counters),
          reader_(socket_.fd(), context, state.reader, drops_) {
        context.counters
            .get("socket_buffer_bytes", "The socket buffer that the kernel granted", CounterKind::gauge)
            .set(socket_.buffer());
    }

    Poll poll() override {
        const DatagramReader::Read read = reader_.read();
        // The kernel charges each datagram more than this, against twice the buffer. So a board that keeps on
        // sending cannot hold up the stop for longer than it takes to read what was there.
        left_ -= std::min(left_, read.bytes + 256 * read.datagrams);
        const bool ended = stopping_ && (read.datagrams == 0 || left_ == 0);
        if (ended || now() >= next_count_) {
            next_count_ = now() + 100ms;
            drops_.count();
        }
        if (ended) {
            return Poll::ended;
        }
        if (read.datagrams != 0) {
            return Poll::busy;
        }
        watch_.arm();
        return Poll::idle;
    }

    void stop() override {
        stopping_ = true;
        left_ = 2 * socket_.buffer() + DatagramReader::largest;
    }

private:
    UdpSocket socket_;
    readout::BoardWatch watch_;
    KernelDrops drops_;
    DatagramReader reader_;
    Instant next_count_{};
    bool stopping_ = false;
    ByteCount left_ = 0;
};

/// IPv4 first. A link-local IPv6 address is left out, since it selects nothing by itself.
Value addresses_of(const std::string& interface) {
    Value addresses = Value::list();
    ifaddrs* all = nullptr;
    ::getifaddrs(&all);
    for (const int family : {AF_INET, AF_INET6}) {
        for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
            std::array<char, NI_MAXHOST> host{};
            if (split(each->ifa_name, ':').front() == interface && each->ifa_addr != nullptr &&
                each->ifa_addr->sa_family == family &&
                ::getnameinfo(each->ifa_addr, sizeof(sockaddr_storage), host.data(), host.size(), nullptr, 0,
                              NI_NUMERICHOST) == 0 &&
                std::strchr(host.data(), '%') == nullptr) {
                addresses.push(host.data());
            }
        }
    }
    ::freeifaddrs(all);
    return addresses;
}

Value kernel_interface(const std::string& folder) {
    const std::string name = base_name(folder);
    Value entry;
    entry.set("title", name);
    entry.set("name", name);
    const bool has_address = !entry.set("addresses", addresses_of(name)).items().empty();
    entry.set("mtu", count_or_null(first_line(folder + "/mtu")));
    entry.set("link", first_line(folder + "/carrier") == "1" ? "up" : "down");
    entry.set("speed_mbit", count_or_null(first_line(folder + "/speed")));
    entry.set("kernel_driver", text_or_null(link_name(folder + "/device/driver")));
    entry.set("numa", count_or_null(first_line(folder + "/device/numa_node")));
    if (!has_address) {
        entry.set("note", "It needs an address in the board's network.");
    }
    entry.set("yaml", driver_yaml("udp", "listen: \"0.0.0.0:6006\", interface: " + to_json(name)));
    return entry;
}

Value list_interfaces(bool /*all*/) {
    Value list = Value::list();
    for (const std::string& path : paths_like("/sys/class/net/*/mtu")) {
        list.push(kernel_interface(path.substr(0, path.rfind('/'))));
    }
    return list;
}

bool same_host(const sockaddr* a, const sockaddr* b) {
    if (a->sa_family != b->sa_family) {
        return false;
    }
    if (a->sa_family == AF_INET) {
        return reinterpret_cast<const sockaddr_in*>(a)->sin_addr.s_addr ==
               reinterpret_cast<const sockaddr_in*>(b)->sin_addr.s_addr;
    }
    return std::memcmp(&reinterpret_cast<const sockaddr_in6*>(a)->sin6_addr,
                       &reinterpret_cast<const sockaddr_in6*>(b)->sin6_addr, sizeof(in6_addr)) == 0;
}

/// The interfaces on which the board's datagrams may arrive. For a wildcard address they are all that are up,
/// but for loopback. Throws Error for an `interface` that the host lacks.
std::vector<std::string> interfaces_of(const Value& options) {
    if (!options["interface"].is_null()) {
        std::array<char, IF_NAMESIZE> name{};
        ::if_indextoname(interface_index(options["interface"].as_text()), name.data());
        return {name.data()};
    }
    const Endpoint listen = parse_endpoint(options["listen"]);
    const SocketAddress address = resolve(listen);
    const bool any =
        listen.host.empty() || listen.host == "0.0.0.0" || listen.host == "::" || address.is_multicast();
    ifaddrs* all = nullptr;
    if (::getifaddrs(&all) != 0) {
        throw_errno("cannot list the network interfaces");
    }
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(all, ::freeifaddrs);
    std::vector<std::string> names;
    for (const ifaddrs* each = all; each != nullptr; each = each->ifa_next) {
        if (each->ifa_addr != nullptr && (any ? each->ifa_addr->sa_family == AF_PACKET &&
                                                    (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP
                                              : same_host(each->ifa_addr, address.get()))) {
            // An address may have a label, as in eth0:1.
            names.emplace_back(each->ifa_name, std::strcspn(each->ifa_name, ":"));
        }
    }
    return names;
}

readout::HostUse host_use(const Value& options) {
    readout::HostUse use{.port = readout::PortUse{.endpoint = parse_endpoint(options["listen"]),
                                                  .udp = true,
                                                  .multicast = !options["multicast"].items().empty(),
                                                  .interface = options["interface"].is_null()
                                                                   ? ""
                                                                   : options["interface"].as_text()}};
    try {
        const std::vector<std::string> names = interfaces_of(options);
        use.interface = names.size() == 1 ? names.front() : "";
        return use;
    } catch (const Error&) {
        // check_network() reports that.
        return use;
    }
}

Finding buffer_finding(const CheckedReadout& board) {
    const ByteCount wanted = board.options["buffer"].as_size();
    const Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const ByteCount granted = request_buffer(socket.get(), wanted);
    // The kernel's largest buffer is one byte short of 1 GiB.
    if (granted >= std::min(wanted, gib - 1)) {
        return {Level::ok, "socket_buffer", board.device, "the kernel grants " + size_text(wanted)};
    }
    return {Level::problem, "socket_buffer", board.device,
            fmt::format("the kernel grants {} of the {} in `buffer`, so a burst loses datagrams sooner",
                        size_text(granted), size_text(wanted)),
            fmt::format("sudo sysctl -w net.core.rmem_max={}", wanted)};
}

void check_network(const CheckedReadout& board, Findings& findings) {
    findings.push_back(buffer_finding(board));
    const bool is_ipv6 = parse_endpoint(board.options["listen"]).host.find(':') != std::string::npos;
    check_interfaces(board, is_ipv6, interfaces_of, findings);
}

Value udp_port(const Value& options) {
    const Value& listen = options["listen"];
    if (!listen.is_scalar()) {
        return {};
    }
    const std::string address = listen.as_text();
    Value port(address.substr(address.rfind(':') + 1));
    port.set_place(listen.place());
    return port.as_count() == 0 ? Value() : port;
}

const readout::DriverDescription& udp_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"listen", "0.0.0.0:6006"}},
        .list = list_interfaces,
        .section = network_section,
        .host_use = host_use,
        .check_network = check_network,
        .udp_port = udp_port,
    };
    return description;
}

}  // namespace

const readout::DriverType& udp_driver() {
    static const readout::DriverType type{
        .name = "udp",
        .summary = "Receives a board's datagrams through the kernel.",
        .schema = {{.name = "listen",
                    .help = "An address of this host and a port, such as `0.0.0.0:6006`; or a multicast "
                            "group and a port.",
                    .required = true},
                   {.name = "multicast", .help = "Groups to join.", .many = true},
                   {.name = "interface",
                    .help = "The one network interface to receive and join on, by name or IPv4 address."},
                   {.name = "buffer",
                    .kind = OptionKind::size,
                    .help = "The socket buffer, which holds a burst while the readout is busy.",
                    .fallback = "32 MiB",
                    .least = 4 * kib,
                    .most = gib - 1}},
        .needs =
            [](const Value& options, const std::string&) {
                UdpSocket::check(options);
                return readout::BoardNeeds{
                    .can_wait = false, .resumes = true, .reopens = true, .room = DatagramReader::largest};
            },
        .open = [](const readout::BoardContext& context) -> std::unique_ptr<readout::Board> {
            return std::make_unique<UdpBoard>(context, context.reads->state<State>());
        },
        .description = &udp_description(),
    };
    return type;
}

}  // namespace weir::drivers
