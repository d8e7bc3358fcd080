#pragma once

#include <string>

#include "core/options/value.h"

namespace weir::drivers {

/// `03:00.0` or `0000:03:00.0` in either case, as sysfs spells it. Throws UsageError.
std::string parse_pci_address(const Value& address);

/// The number of the function's IOMMU group. Throws Error with the cause and the cure unless the function is
/// there, answers, is behind an IOMMU and is bound to vfio-pci.
std::string vfio_group_of(const std::string& address);

/// The group's members that a driver of the host holds: "0000:03:00.1 (snd_hda_intel)".
std::string members_on_host_drivers(const std::string& group);

/// What to tell the user of a card whose registers read as all ones.
std::string all_ones_text(const std::string& address);

}  // namespace weir::drivers
