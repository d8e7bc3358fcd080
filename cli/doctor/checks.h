#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "node/config/node_config.h"

namespace weir::cli::doctor {

enum class Level {
    ok,
    /// The run may be slower, or the harm depends on something that cannot be seen from here.
    warning,
    /// It would stop a run, or lose its data.
    problem
};

struct Finding {
    Level level = Level::ok;
    /// Its subject, such as "memlock". Scripts go by this.
    std::string_view check;
    /// Empty for the node as a whole.
    std::string device;
    std::string text;
    /// A shell command that mends it.
    std::string fix;
    /// Where no command can: one that shows more.
    std::string look;
};

using Findings = std::vector<Finding>;

}  // namespace weir::cli::doctor

/// Holds a host against a configuration. No check changes the host, starts a board or sends to one.
namespace weir::cli::doctor {

struct CheckContext {
    const node::NodeConfig& config;
    /// The `weir run` command of this configuration, for fixes that change a key.
    std::string run_command;
    /// The bytes a second that each recorder must take, if the user said.
    std::optional<double> rate;
    bool measure_disks = true;

    /// `run_command` with one more key of a device.
    std::string run_with(const node::DeviceConfig& device, std::string_view key,
                         std::string_view value) const;
};

/// Modules, and the programs of `on_close`.
void check_software(const CheckContext& context, Findings& findings);
/// Huge pages and the limit on locked memory.
void check_memory(const CheckContext& context, Findings& findings);
/// The IOMMU, PCIe and USB boards, and device nodes.
void check_boards(const CheckContext& context, Findings& findings);
/// Socket buffers, interfaces, their MTU, and routes.
void check_network(const CheckContext& context, Findings& findings);
void check_ports(const CheckContext& context, Findings& findings);
void check_numa(const CheckContext& context, Findings& findings);
/// The recorders' directories: access, space and speed.
void check_disks(const CheckContext& context, Findings& findings);

}  // namespace weir::cli::doctor
