#include "drivers/dpdk/dpdk.h"

#include <net/if.h>

#include "core/module.h"
#include "drivers/dpdk/host_checks.h"
#include "drivers/dpdk/settings.h"
#include "drivers/host/network.h"
#include "drivers/host/pci.h"

namespace weir::drivers {
namespace {

readout::BoardNeeds needs(const Value& options, const std::string& /*device*/) {
    const DpdkSettings settings(options);
    // The usual pool has room for this much. Asking for less would only forbid small pools, which get copies.
    constexpr ByteCount usual_share = 30 * mib;
    const ByteCount buffers = settings.zero_copy ? 2 * settings.reserve() * settings.buffer_size() : 0;
    return {.can_wait = settings.plays_file(),
            .resumes = settings.file_ends(),
            .borrowed_slots = buffers > usual_share ? buffers / mib + 1 : 0,
            .prompt_bytes = 64 * kib};
}

std::unique_ptr<readout::Board> open(const readout::BoardContext& context) {
    return load_module<DpdkModule>(dpdk_module).open(context);
}

/// The NICs that are bound to vfio-pci. The kernel has no interface for them.
Value list_nics(bool /*all*/) {
    Value list = Value::list();
    for (const std::string& folder : paths_like(pci_folder("*"))) {
        if (pci_number(folder, "class").starts_with("02") && link_name(folder + "/driver") == "vfio-pci") {
            list.push(pci_entry(folder))
                .set("yaml", driver_yaml("dpdk", "nic: " + to_json(base_name(folder)) + ", udp_port: 6006"));
        }
    }
    return list;
}

/// The kernel's interface that DPDK shares through af_packet, if there is one.
std::vector<std::string> interfaces_of(const Value& options) {
    const DpdkSettings settings(options);
    const std::string name = settings.vdev_parameter("iface").value_or("");
    if (settings.is_af_packet() && ::if_nametoindex(name.c_str()) != 0) {
        return {name};
    }
    return {};
}

readout::HostUse host_use(const Value& options) {
    const DpdkSettings settings(options);
    const std::vector<std::string> interfaces = interfaces_of(options);
    readout::HostUse use{.module = &dpdk_module,
                         .card = settings.nic_is_pci ? pci_folder(settings.nic) : "",
                         .interface = interfaces.empty() ? "" : interfaces.front(),
                         .huge_pages = settings.has_argument("--no-huge") ? 0 : settings.eal_memory()};
    if (use.huge_pages != 0 && settings.chooses_memory()) {
        use.without_huge_pages = "With these `eal` arguments, DPDK does not start without them";
    }
    if (settings.nic_is_pci && pins_memory(use.card)) {
        use.locked = settings.eal_memory();
    }
    return use;
}

void check_board(const CheckedReadout& board, Findings& findings) {
    const DpdkSettings settings(board.options);
    if (settings.nic_is_pci && link_name(pci_folder(settings.nic) + "/driver") == "vfio-pci") {
        check_vfio_group(board, settings.nic, findings);
    } else if (settings.nic.empty()) {
        findings.push_back({.level = Level::warning,
                            .check = "board",
                            .device = board.device,
                            .text = "DPDK chooses the NIC, so it was not checked: name it with `nic`",
                            .look = "weir list"});
    } else if (const std::string obstacle = nic_obstacle(settings); obstacle.empty()) {
        findings.push_back({Level::ok, "board", board.device, "nothing keeps DPDK from " + settings.nic});
    } else if (settings.nic_is_pci) {
        findings.push_back(pci_problem(board, settings.nic, obstacle));
    } else {
        findings.push_back({.level = Level::problem,
                            .check = "board",
                            .device = board.device,
                            .text = obstacle,
                            .look = "weir list"});
    }
}

void check_network(const CheckedReadout& board, Findings& findings) {
    findings.push_back(
        mtu_finding(board, "the driver", DpdkSettings(board.options).mtu, false,
                    [&board](std::size_t mtu) { return board.run_with("driver.mtu", std::to_string(mtu)); }));
    check_interfaces(board, false, interfaces_of, findings);
}

const readout::DriverDescription& dpdk_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"nic", "\"0000:3b:00.0\""}, {"udp_port", "6006"}, {"mtu", "9000"}},
        .list = list_nics,
        .section = network_section,
        .host_use = host_use,
        .check_board = check_board,
        .check_network = check_network,
    };
    return description;
}

}  // namespace

const readout::DriverType& dpdk_driver() {
    static const readout::DriverType type{
        .name = "dpdk",
        .summary = "Receives a board's datagrams from a NIC that DPDK drives, past the kernel.",
        .schema = {{.name = "nic",
                    .help = "A PCI address such as `0000:3b:00.0`, or the name of a `--vdev`. It may be left "
                            "out when DPDK finds only one."},
                   {.name = "eal",
                    .help = "Arguments for DPDK's EAL. weir adds those for cores, memory and devices that "
                            "they leave open.",
                    .many = true},
                   {.name = "udp_port",
                    .kind = OptionKind::count,
                    .help = "The ports that the board sends to. Without it, every datagram is taken.",
                    .many = true,
                    .least = 1,
                    .most = 65535},
                   {.name = "ip",
                    .help = "The IPv4 address that the board sends to. weir answers ARP for it, and ignores "
                            "datagrams to other hosts."},
                   {.name = "multicast", .help = "IPv4 groups to join.", .many = true},
                   {.name = "vlan",
                    .kind = OptionKind::count,
                    .help = "The one VLAN to receive and answer on. Without it, any tag or none is taken.",
                    .least = 1,
                    .most = 4094},
                   {.name = "promiscuous",
                    .kind = OptionKind::flag,
                    .help = "Takes packets to any MAC address. It is on unless there is an `ip`."},
                   {.name = "mtu",
                    .kind = OptionKind::count,
                    .help = "The longest IP packet: 9000 for jumbo frames.",
                    .fallback = "1500",
                    .least = 576,
                    .most = 16000},
                   {.name = "queues",
                    .kind = OptionKind::count,
                    .help = "Receive queues, over which the NIC spreads boards by their IP addresses.",
                    .fallback = "1",
                    .least = 1,
                    .most = 16},
                   {.name = "descriptors",
                    .kind = OptionKind::count,
                    .help = "The packets that each queue holds while the readout is busy: a power of two.",
                    .fallback = "1024",
                    .least = 64,
                    .most = 32768},
                   {.name = "zero_copy",
                    .kind = OptionKind::flag,
                    .help = "Lets the NIC write into the pool where it can.",
                    .fallback = "true"},
                   {.name = "idle_sleep",
                    .kind = OptionKind::duration,
                    .help = "The longest sleep between polls while nothing flows. `0 s` polls without a "
                            "break, and takes a whole core.",
                    .fallback = "200 us",
                    .most = 100'000'000}},
        .needs = needs,
        .open = open,
        .description = &dpdk_description(),
    };
    return type;
}

}  // namespace weir::drivers
