#include <algorithm>
#include <array>

#include "drivers/host/pci.h"
#include "drivers/vfio/vfio.h"

namespace weir::drivers {
namespace {

/// An FPGA has whatever class its designer chose, so its maker counts too.
bool could_be_board(const std::string& folder) {
    const std::string vendor = pci_number(folder, "vendor");
    const std::string kind = pci_number(folder, "class");
    const auto begins = [&](const char* start) { return kind.starts_with(start); };
    constexpr std::array fpga_makers = {"10ee", "1172", "1204", "11aa"};
    constexpr std::array host_parts = {"01", "02", "03", "0403", "06", "08", "0c", "10", "13"};
    return std::ranges::count(fpga_makers, vendor) != 0 ||
           (std::ranges::none_of(host_parts, begins) && link_name(folder + "/driver") != "virtio-pci");
}

/// Without `all`, it leaves out bridges, disks, displays and the like.
Value list_cards(bool all) {
    Value list = Value::list();
    for (const std::string& folder : paths_like("/sys/bus/pci/devices/*")) {
        const bool board = could_be_board(folder);
        if (!board && !all) {
            continue;
        }
        Value& entry = list.push(pci_entry(folder));
        const std::string driver = link_name(folder + "/driver");
        if (board && (driver == "xdma" || driver.starts_with("xillybus"))) {
            entry.set("note", "Its kernel driver gives it character devices: read one of those.");
            entry.set("yaml", {});
            continue;
        }
        if (board) {
            entry.set("note", entry["iommu_group"].is_null()
                                  ? "If it has an XDMA engine: turn the IOMMU on, and bind it to vfio-pci."
                              : driver != "vfio-pci" ? "If it has an XDMA engine: bind it to vfio-pci."
                                                     : "If it has an XDMA engine:");
        }
        entry.set("yaml",
                  board ? driver_yaml("vfio", "address: " + to_json(base_name(folder)) + ", engine: xdma")
                        : Value());
    }
    return list;
}

readout::HostUse host_use(const Value& options) {
    readout::HostUse use{.card = pci_folder(parse_pci_address(options["address"])),
                         .raises_lock_limit = true};
    if (pins_memory(use.card)) {
        // This is for the DMA engine's ring.
        use.locked = mib;
    }
    return use;
}

void check_board(const CheckedReadout& board, Findings& findings) {
    check_vfio_group(board, parse_pci_address(board.options["address"]), findings);
}

}  // namespace

const readout::DriverDescription& vfio_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"address", "\"0000:03:00.0\""}},
        .list = list_cards,
        .section = {"pcie", "PCIe", 20},
        .host_use = host_use,
        .check_board = check_board,
    };
    return description;
}

}  // namespace weir::drivers
