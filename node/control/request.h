#pragma once

#include <functional>
#include <optional>

#include "core/options/value.h"

// What `weir ctl` and a node say to each other, on any socket. docs/reference/layouts.md describes it.
namespace weir::node {

/// A node's answer, which may take time.
struct ControlAnswer {
    static ControlAnswer at_once(Value value) {
        return {[value = std::move(value)] { return std::optional(value); }};
    }

    /// Nothing means not yet. It may throw Error.
    std::function<std::optional<Value>()> result;
    /// The request with which a client goes on waiting.
    Value again;
};

/// May throw Error or UsageError, which the client then throws.
using ControlHandler = std::function<ControlAnswer(const Value& request)>;

/// A request that a server has taken.
class OpenRequest {
public:
    /// A client hears something within this time, so it can tell a long wait from a dead node.
    static constexpr Duration longest_wait = 3s;

    OpenRequest(const ControlHandler& handler, std::string_view text);

    /// The reply, once there is one.
    std::optional<std::string> reply();

private:
    ControlAnswer answer_;
    Instant due_ = now() + longest_wait;
};

/// Sends a request through `exchange`, and those that follow from it, and returns the result.
Value converse(Value request, const std::function<std::string(const std::string&)>& exchange);

/// How long a client waits for each reply.
inline constexpr std::chrono::seconds control_patience = 10s;

}  // namespace weir::node
