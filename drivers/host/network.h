#pragma once

#include <functional>
#include <string>
#include <vector>

#include "drivers/host/host.h"

namespace weir::drivers {

inline constexpr readout::ListSection network_section{
    "network", "Network (change 6006 to the port that the board sends to)", 40};

/// Checks that the board's frames fit the MTU of `holder`. `cure` makes the command that sets an MTU.
Finding mtu_finding(const CheckedReadout& board, const std::string& holder, std::size_t mtu, bool is_ipv6,
                    const std::function<std::string(std::size_t mtu)>& cure);

/// Checks the kernel's interface that the board's datagrams arrive on: that it is up, and its MTU.
/// `candidates` names the interfaces that this may be. If it throws Error, that becomes a finding.
void check_interfaces(const CheckedReadout& board, bool is_ipv6,
                      std::vector<std::string> (*candidates)(const Value& options), Findings& findings);

}  // namespace weir::drivers
