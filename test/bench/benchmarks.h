#pragma once

#include "node/commands/command.h"

namespace weir::bench {

// The subcommands of `weir-bench`. Each has a file of its own, and main.cpp lists them.

Command link_command();
Command network_command();
Command recovery_command();
Command stages_command();

}  // namespace weir::bench
