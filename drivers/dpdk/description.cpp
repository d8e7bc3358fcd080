#include <net/if.h>

#include "drivers/dpdk/dpdk.h"
#include "drivers/dpdk/host_checks.h"
#include "drivers/host/network.h"
#include "drivers/host/pci.h"

namespace weir::drivers {
namespace {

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

}  // namespace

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

}  // namespace weir::drivers
