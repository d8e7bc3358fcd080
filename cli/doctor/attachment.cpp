#include "cli/doctor/attachment.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <cstring>

#include "core/endpoint.h"
#include "core/error.h"
#include "drivers/dpdk/settings.h"
#include "drivers/udp/udp_socket.h"
#include "drivers/vfio/pci_sysfs.h"

namespace weir::cli::doctor {
namespace {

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

std::vector<std::string> udp_interfaces(const Value& options) {
    if (!options["interface"].is_null()) {
        std::array<char, IF_NAMESIZE> name{};
        ::if_indextoname(drivers::interface_index(options["interface"].as_text()), name.data());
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

}  // namespace

std::string_view driver_of(const node::DeviceConfig& device) {
    return device.readout && !device.is_gateway() ? device.readout->driver->name : "";
}

std::string pci_address_of(const node::DeviceConfig& device) {
    if (driver_of(device) == "vfio") {
        return drivers::parse_pci_address(device.options["driver"]["address"]);
    }
    if (driver_of(device) == "dpdk") {
        const drivers::DpdkSettings settings(device.options["driver"]);
        return settings.nic_is_pci ? settings.nic : "";
    }
    return "";
}

std::vector<std::string> interfaces_of(const node::DeviceConfig& device) {
    if (driver_of(device) == "udp") {
        return udp_interfaces(device.options["driver"]);
    }
    if (driver_of(device) == "dpdk") {
        const drivers::DpdkSettings settings(device.options["driver"]);
        const std::string name = settings.vdev_parameter("iface").value_or("");
        if (settings.is_af_packet() && ::if_nametoindex(name.c_str()) != 0) {
            return {name};
        }
    }
    return {};
}

}  // namespace weir::cli::doctor
