#pragma once

#include <set>

#include "transport/channel/socket.h"

namespace weir::transport::protocol {

/// Counts what a socket turns away or drops, and tells of it.
class RejectionLog {
public:
    explicit RejectionLog(SocketContext context) : context_(std::move(context)) {}

    /// An `endpoint` other than 0 counts once, however often it tries.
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
