#pragma once

#include <vector>

#include "cli/command.h"
#include "core/options/value.h"
#include "transport/channel/socket_config.h"

namespace weir::cli {

/// A way to reach one running node.
struct NodeAddress {
    /// As the user wrote it.
    std::string label;
    /// One of these three.
    std::string socket;
    std::optional<transport::SocketConfig> remote;
    std::string url;

    /// Returns the node's result. Throws Error, and UsageError if the node finds the request wrong.
    Value ask(const Value& request) const;
};

/// A request with nothing but its action.
Value request_to(std::string_view action);

/// The flags that name nodes.
std::vector<Parameter> node_parameters();
/// The nodes that those flags name; without any, all that run on this host. Throws Error if there is none.
std::vector<NodeAddress> find_nodes(const Arguments& arguments);
bool names_nodes(const Arguments& arguments);

}  // namespace weir::cli
