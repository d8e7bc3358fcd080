#pragma once

#include <span>

#include "cli/remote/node_address.h"

namespace weir {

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

}  // namespace weir
