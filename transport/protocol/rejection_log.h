#pragma once

#include <set>

#include "transport/channel/socket.h"

namespace weir::transport::protocol {

/// Counts and reports the peers that a socket refuses and the messages that it drops.
class RejectionLog {
public:
    explicit RejectionLog(SocketContext context) : context_(std::move(context)) {}

    /// A non-zero `endpoint` is counted once, however often it retries.
    void refused(std::string_view peer, std::string_view cause, std::uint64_t endpoint = 0);
    void malformed(std::string_view peer, std::string_view cause);
    void oversized(std::string_view peer);

private:
    void tell(std::string_view peer, const std::string& text);

    SocketContext context_;
    std::set<std::uint64_t> refused_;
    /// The lines of the last minute, which are not logged again.
    std::set<std::string> logged_;
    Instant forget_at_{};
};

}  // namespace weir::transport::protocol
