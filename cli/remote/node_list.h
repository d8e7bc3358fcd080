#pragma once

#include <future>
#include <span>

#include "cli/remote/node_address.h"

namespace weir::cli {

/// One node of a list, and its last answer.
struct ListedNode {
    NodeAddress address;
    std::uint64_t rank = 0;
    Value result;
    /// The exit status that its answer calls for.
    int status = 0;
    std::string error;
};

/// Asks all at once.
void ask_all(std::span<ListedNode> members, const Value& request);
/// Starts receivers before their senders. All start, with one number, or none stays running.
void start_in_order(std::span<ListedNode> members, Value request);
/// Stops senders before their receivers.
void stop_in_order(std::span<ListedNode> members);
/// Reloads all, or none if one finds a mistake.
void reload_together(std::span<ListedNode> members);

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
    std::span<const Node> poll(bool context);

private:
    struct Question {
        std::future<Value> answer;
        Instant asked;
    };

    std::vector<Node> nodes_;
    std::vector<Question> questions_;
};

}  // namespace weir::cli
