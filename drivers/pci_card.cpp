#include "drivers/pci_card.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/pci_regs.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdint>

namespace weir::drivers {

PciCard::PciCard(const std::string& path, int file) : path_(path) {
    struct stat status {};
    const std::size_t name = path.rfind('/') + 1;
    std::string folder;
    if (::fstat(file, &status) == 0 && S_ISCHR(status.st_mode)) {
        folder = fmt::format("/sys/dev/char/{}:{}/device/", major(status.st_rdev), minor(status.st_rdev));
    } else if (path.substr(name).starts_with("resource")) {
        folder = path.substr(0, name);
    } else {
        return;
    }
    configuration_.reset(::open((folder + "config").c_str(), O_RDONLY | O_CLOEXEC));
}

std::string PciCard::trouble() const {
    std::uint16_t command = 0;
    if (!configuration_ ||
        (::pread(configuration_.get(), &command, sizeof command, PCI_COMMAND) == sizeof command &&
         command != UINT16_MAX && (command & PCI_COMMAND_MEMORY) != 0)) {
        return {};
    }
    return fmt::format(
        "the card behind {} does not answer, and its registers read as all ones. Check "
        "its link, and that it is enabled; after an FPGA reload, remove and rescan it",
        path_);
}

}  // namespace weir::drivers
