#pragma once

namespace weir {

/// Runs the command that the arguments name, and returns the exit status.
int run_cli(int argc, char** argv);

}  // namespace weir
