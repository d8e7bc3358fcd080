#pragma once

#include "cli/command.h"

namespace weir::cli {

/// A program that consists of subcommands.
struct Program {
    std::string_view name;
    /// The first line of its help.
    std::string_view summary;
    std::vector<Command> commands;
};

/// `weir` itself. Its help, its man page and its completion all come from this.
Program weir_program();

/// Runs the command that the arguments name, and returns the exit status.
int run_cli(const Program& program, int argc, char** argv);

/// The same for `weir` itself.
int run_cli(int argc, char** argv);

}  // namespace weir::cli
