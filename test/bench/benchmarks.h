#pragma once

#include "cli/command.h"

namespace weir::bench {

using namespace cli;

// The subcommands of `weir-bench`. main.cpp lists them.

Command link_command();
Command round_trip_command();
Command node_command();
Command scale_command();
Command start_command();
Command framing_command();
Command decode_command();
Command sort_command();
Command recorder_command();
Command udp_command();
Command dpdk_command();
Command chardev_command();
Command network_command();
Command soak_command();
Command recovery_command();
Command stages_command();

}  // namespace weir::bench
