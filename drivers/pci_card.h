#pragma once

#include <string>

#include "core/fd.h"

namespace weir::drivers {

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
