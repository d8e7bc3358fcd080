#pragma once

#include "node/config/node_config.h"

namespace weir::cli::doctor {

/// The name of a readout's driver. Empty for any other device.
std::string_view driver_of(const node::DeviceConfig& device);

/// The address of the PCI function that a `vfio` or `dpdk` readout drives, or nothing.
std::string pci_address_of(const node::DeviceConfig& device);

/// The kernel's interfaces on which a readout's datagrams may arrive. For a wildcard address they are all
/// that are up, but for loopback. Throws Error for an `interface` that the host lacks.
std::vector<std::string> interfaces_of(const node::DeviceConfig& device);

}  // namespace weir::cli::doctor
