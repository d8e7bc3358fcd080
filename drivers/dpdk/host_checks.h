#pragma once

#include <string>

#include "drivers/dpdk/settings.h"

namespace weir::drivers {

/// Why DPDK would not get the NIC, with the cure; empty if nothing is known against it. DPDK itself would
/// only say that there is no port, and can be started just once in a process.
std::string nic_obstacle(const DpdkSettings& settings);

/// How to get `size` more bytes of huge pages.
std::string huge_page_cure(ByteCount size);

/// The limit on locked memory with its cure, as a sentence; empty if this process has no such limit.
std::string memlock_advice();

/// Whether a network interface of the kernel's has a carrier; nothing if it is gone.
std::optional<bool> interface_is_running(unsigned index);

/// The packet sockets that this process has open.
std::vector<int> packet_sockets();
/// The packets that one has dropped since the last call.
std::uint64_t take_packet_drops(int socket);

}  // namespace weir::drivers
