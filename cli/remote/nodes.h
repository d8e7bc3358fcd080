#pragma once

#include <future>
#include <span>
#include <vector>

#include "cli/command.h"
#include "core/options/value.h"
#include "transport/channel/socket_config.h"

namespace weir::cli {

/// A way to reach one running node.
struct NodeAddress {
    /// As the user wrote it.
    std::string label;
    /// Exactly one of these three is set.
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

/// Asks nodes for their status again and again. One that hangs holds up neither the others nor the exit.
class StatusPoller {
public:
    struct Node {
        NodeAddress address;
        /// The latest answer or error. Both are empty until the node has answered or failed for the first
        /// time.
        Value report;
        std::string error;
    };

    explicit StatusPoller(const std::vector<NodeAddress>& addresses);

    /// Waits only a moment for answers, unless it is `patient`. Later ones are taken by a later call.
    std::span<const Node> poll(bool patient);

private:
    struct Question {
        std::future<Value> answer;
        Instant asked;
    };

    std::vector<Node> nodes_;
    std::vector<Question> questions_;
};

}  // namespace weir::cli
