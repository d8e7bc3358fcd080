#pragma once

#include "core/options/value.h"

namespace weir::inventory {

// Each gives a list of maps, read from sysfs with no device opened. An entry has a `title` for people, its
// facts, perhaps a `note`, and under `yaml` the readout's `driver` key that selects it, or null.

Value usb_devices();
/// Without `all`, only what could be a board: no bridges, disks, displays and the like.
Value pci_devices(bool all);
Value device_nodes();
Value network_interfaces();

}  // namespace weir::inventory
