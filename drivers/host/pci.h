#pragma once

#include <string>

#include "core/fd.h"
#include "drivers/host/host.h"

namespace weir::drivers {

/// `03:00.0` or `0000:03:00.0` in either case, as sysfs spells it. Throws UsageError.
std::string parse_pci_address(const Value& address);

/// The function's folder in sysfs.
std::string pci_folder(const std::string& address);
/// The hex digits of an attribute in such a folder, such as "vendor".
std::string pci_number(const std::string& folder, const std::string& attribute);
/// Whether DMA by the function in such a folder pins memory. It does, unless a UIO driver bypasses the IOMMU.
bool pins_memory(const std::string& folder);
/// The title and the facts that `weir list` shows for the function in such a folder.
Value pci_entry(const std::string& folder);

/// The number of the function's IOMMU group. Throws Error with the cause and the cure unless the function is
/// there, answers, is behind an IOMMU and is bound to vfio-pci.
std::string vfio_group_of(const std::string& address);

/// The group's members that a driver of the host holds: "0000:03:00.1 (snd_hda_intel)".
std::string members_on_host_drivers(const std::string& group);

/// What to tell the user of a card whose registers read as all ones.
std::string all_ones_text(const std::string& address);

/// Makes a finding of what a driver says of a function that it cannot have, and adds the command that helps.
Finding pci_problem(const CheckedReadout& board, const std::string& address, std::string text);
/// Checks that this user can have the function through VFIO.
void check_vfio_group(const CheckedReadout& board, const std::string& address, Findings& findings);

/// The PCIe card behind an open device node or sysfs resource file, if sysfs knows of one.
class PciCard {
public:
    PciCard() = default;
    PciCard(const std::string& path, int file);

    /// What is wrong, with the cure, if the card has dropped off its link or is disabled. Otherwise empty.
    std::string trouble() const;

private:
    std::string path_;
    Fd configuration_;
};

}  // namespace weir::drivers
