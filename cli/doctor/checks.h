#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/host/host.h"
#include "node/config/node_config.h"

/// Checks a host against a configuration. No check changes the host, starts a board or sends to one.
/// What is particular to a driver comes from its DriverDescription.
namespace weir::cli::doctor {

using readout::Finding;
using readout::Findings;
using readout::Level;

struct CheckContext {
    const node::NodeConfig& config;
    /// The `weir run` command of this configuration, for fixes that change a key.
    std::string run_command;
    /// The bytes a second that each recorder must take, if the user said.
    std::optional<double> rate;
    bool measure_disks = true;
    /// What the board of each device takes from the host, by the device's name. It is empty without a board.
    std::map<std::string, readout::HostUse> uses;

    const readout::HostUse& use_of(const node::DeviceConfig& device) const { return uses.at(device.name); }
    /// `run_command` with one more key of a device.
    std::string run_with(const node::DeviceConfig& device, std::string_view key,
                         std::string_view value) const;
};

std::map<std::string, readout::HostUse> host_uses(const node::NodeConfig& config);

/// Modules, and the programs of `on_close`.
void check_software(const CheckContext& context, Findings& findings);
/// Huge pages and the limit on locked memory.
void check_memory(const CheckContext& context, Findings& findings);
/// Each driver's checks of its boards, and the files that registers are reached through.
void check_boards(const CheckContext& context, Findings& findings);
/// Each driver's checks of the network.
void check_network(const CheckContext& context, Findings& findings);
void check_ports(const CheckContext& context, Findings& findings);
void check_numa(const CheckContext& context, Findings& findings);
/// The recorders' directories: access, space and speed.
void check_disks(const CheckContext& context, Findings& findings);

}  // namespace weir::cli::doctor
