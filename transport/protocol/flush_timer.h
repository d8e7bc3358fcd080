#pragma once

#include "transport/protocol/session_endpoint.h"

// What all sockets on a mesh do alike.
namespace weir::transport::protocol {

/// Batches what comes in quick succession. What comes slower goes out at once, as the application's next call
/// may be far off.
class FlushTimer {
public:
    bool is_due() {
        const Instant time = now();
        if (time < due_) {
            return false;
        }
        due_ = time + 100us;
        return true;
    }

private:
    Instant due_{};
};

/// Leaves, and calls `take_news` until the peers have confirmed it or `patience` is over.
void say_goodbye(SessionEndpoint& mesh, Timeout patience, const std::function<void()>& take_news);

/// Whether `name`, as in the key `send_to`, means this peer. The empty one means any.
inline bool goes_by(const SessionEndpoint::Peer& peer, std::string_view name) {
    return name.empty() || peer.presence.name == name || peer.presence.group == name;
}

}  // namespace weir::transport::protocol
