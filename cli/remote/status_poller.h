#pragma once

#include <future>

#include "cli/remote/node_address.h"

namespace weir {

/// Asks nodes for their status again and again. One that hangs holds up neither the others nor the exit.
class StatusPoller {
public:
    struct Node {
        NodeAddress address;
        /// The latest. Both are empty until it has answered or failed for the first time.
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

}  // namespace weir
