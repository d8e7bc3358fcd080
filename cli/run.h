#pragma once

#include <functional>

#include "cli/command.h"
#include "monitoring/status.h"
#include "node/config/node_config.h"

namespace weir::cli {

/// Makes the text for people that ends a run.
using Summariser = std::function<std::string(const monitoring::NodeStatus& status)>;

/// Runs a node to its end, reports, and returns the exit status. It heeds `--run`, `--report`, `--hold`
/// and `--idle`.
int run_node(const node::NodeConfig& config, const Arguments& arguments, const Summariser& summarise);

}  // namespace weir::cli
