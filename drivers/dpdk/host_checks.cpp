#include "drivers/dpdk/host_checks.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include "core/error.h"
#include "core/fd.h"
#include "core/options/units.h"
#include "core/text.h"
#include "drivers/host/host.h"
#include "drivers/host/pci.h"

namespace weir::drivers {
namespace {

std::string pci_obstacle(const std::string& address) {
    const std::string folder = pci_folder(address);
    if (::access(folder.c_str(), F_OK) != 0) {
        return fmt::format("there is no PCI device {}. `weir list` shows the NICs of this host", address);
    }
    const std::string driver = link_name(folder + "/driver");
    // NVIDIA's NICs stay with their kernel drivers, and UIO needs no IOMMU.
    if (driver.starts_with("mlx") || driver.find("uio") != std::string::npos) {
        return {};
    }
    const std::string group = link_name(folder + "/iommu_group");
    if (group.empty()) {
        return fmt::format(
            "the NIC {} is in no IOMMU group, so vfio-pci cannot drive it. Turn on VT-d or AMD-Vi in the "
            "firmware, boot with intel_iommu=on, and run `dpdk-devbind.py --bind=vfio-pci {}`",
            address, address);
    }
    if (driver != "vfio-pci") {
        return fmt::format(
            "the NIC {} is bound to {}, not to vfio-pci. As root, run `modprobe vfio-pci` and "
            "`dpdk-devbind.py --bind=vfio-pci {}`",
            address, driver.empty() ? "no driver" : driver, address);
    }
    const std::string node = "/dev/vfio/" + group;
    const Fd probe(::open(node.c_str(), O_RDWR | O_CLOEXEC));
    const int cause = probe ? 0 : errno;
    if (cause == EBUSY) {
        return fmt::format(
            "another process has the NIC {}, or a device in its IOMMU group: `fuser {}` names it", address,
            node);
    }
    if (cause == EACCES || cause == EPERM) {
        return fmt::format(
            "cannot open {} for the NIC {}: {}. Give it to this user, with chown or a udev rule", node,
            address, errno_text(cause));
    }
    return {};
}

std::string interface_obstacle(const std::string& name) {
    if (::if_nametoindex(name.c_str()) == 0) {
        return fmt::format("there is no network interface {}. `ip link` shows those of this host",
                           in_quotes(name));
    }
    if (!Fd(::socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0))) {
        const std::string cause = errno_text();
        return fmt::format("cannot open a packet socket on {}: {}. Run as root, or with CAP_NET_RAW",
                           in_quotes(name), cause);
    }
    return {};
}

}  // namespace

std::string nic_obstacle(const DpdkSettings& settings) {
    if (settings.nic_is_pci) {
        return pci_obstacle(settings.nic);
    }
    if (const auto file = settings.vdev_parameter("rx_pcap"); file && ::access(file->c_str(), R_OK) != 0) {
        const std::string cause = errno_text();
        return fmt::format("cannot read the capture {}: {}", *file, cause);
    }
    if (const auto name = settings.vdev_parameter("iface"); name && settings.is_af_packet()) {
        return interface_obstacle(*name);
    }
    if (::if_nametoindex(settings.nic.c_str()) != 0) {
        return fmt::format(
            "{} is an interface of the kernel's. Give `nic` its PCI address and bind that to vfio-pci, or "
            "share it with the kernel through eal: ['--vdev=net_af_packet0,iface={}']",
            in_quotes(settings.nic), settings.nic);
    }
    return {};
}

std::string huge_page_cure(ByteCount size) {
    const std::uint64_t pages =
        number_in("/proc/sys/vm/nr_hugepages").value_or(0) + round_up(size, 2 * mib) / (2 * mib);
    return fmt::format("As root, run `sysctl vm.nr_hugepages={}`", pages);
}

std::string memlock_advice() {
    rlimit limit{};
    if (may_lock_any_memory() || ::getrlimit(RLIMIT_MEMLOCK, &limit) != 0) {
        return {};
    }
    return fmt::format(
        "The memlock limit is {}, and must cover the pool and DPDK's own memory: raise it with `ulimit -l "
        "unlimited`, or LimitMEMLOCK=infinity in the service",
        size_text(limit.rlim_cur));
}

std::optional<bool> interface_is_running(unsigned index) {
    const Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    ifreq request{};
    request.ifr_ifindex = static_cast<int>(index);
    if (::ioctl(socket.get(), SIOCGIFNAME, &request) != 0 ||
        ::ioctl(socket.get(), SIOCGIFFLAGS, &request) != 0) {
        return {};
    }
    return (request.ifr_flags & IFF_RUNNING) != 0;
}

std::vector<int> packet_sockets() {
    std::vector<int> sockets;
    for (const std::string& path : paths_like("/proc/self/fd/*")) {
        const int fd = std::stoi(base_name(path));
        int domain = 0;
        socklen_t size = sizeof domain;
        if (::getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &size) == 0 && domain == AF_PACKET) {
            sockets.push_back(fd);
        }
    }
    return sockets;
}

std::uint64_t take_packet_drops(int socket) {
    tpacket_stats statistics{};
    socklen_t size = sizeof statistics;
    return ::getsockopt(socket, SOL_PACKET, PACKET_STATISTICS, &statistics, &size) == 0 ? statistics.tp_drops
                                                                                        : 0;
}

}  // namespace weir::drivers
