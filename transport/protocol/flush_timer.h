#pragma once

#include "transport/protocol/session_endpoint.h"

// Helpers shared by all sockets that are built on a SessionEndpoint.
namespace weir::transport::protocol {

/// Decides when to flush. Messages in quick succession are batched. Slower ones go out at once, because the
/// application's next call may be a long time away.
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

/// Calls leave(), then `take_news` until all peers have confirmed or `patience` expires.
void say_goodbye(SessionEndpoint& mesh, Timeout patience, const std::function<void()>& take_event);

/// Whether `name`, as given in `send_to`, matches the peer's name or group. An empty name matches any peer.
inline bool goes_by(const SessionEndpoint::Peer& peer, std::string_view name) {
    return name.empty() || peer.presence.name == name || peer.presence.group == name;
}

}  // namespace weir::transport::protocol
