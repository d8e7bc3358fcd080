#pragma once

#include <optional>

#include "transport/link/link_context.h"
#include "transport/link/link_sender.h"

namespace weir::transport {

/// One outgoing edge, and its link to the current process of the receiving device.
class Peer {
public:
    /// `on_gone` runs when the receiver dies, is replaced or breaks the protocol. It must call disconnect().
    Peer(const LinkContext& links, EdgeIndex edge, std::uint32_t credit, std::function<void()> on_gone);
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;

    void connect(Fd socket, ConnectionId connection);
    /// Returns the lease: see LinkSender::close().
    Fd disconnect();

    /// Records that the receiver will never be restarted.
    void give_up();
    bool given_up() const { return given_up_; }

    bool connected() const { return link_.has_value(); }
    LinkSender& link() { return *link_; }
    std::uint32_t credit() const { return link_ ? link_->credit() : 0; }
    std::uint32_t open() const { return link_ ? link_->open() : 0; }
    EdgeIndex index() const { return index_; }
    const Edge& edge() const { return links_.topology.edges[index_]; }

    /// Attaches the origin on its first use, on `branch`. There must be credit.
    Ticket send(Handle handle, const Origin& origin, std::uint64_t branch) {
        handle.origin = &origin == recent_.first ? recent_.second : attach(origin, branch);
        if (handle.count != 0) {
            counters_.messages.add();
            counters_.frames.add(handle.count);
            counters_.bytes.add(handle.bytes);
        }
        return link_->send(handle);
    }

    void retire(const Origin& origin);

    /// Cuts the receiver off if it has broken the protocol.
    void check_fault() {
        if (link_ && !link_->fault().empty()) {
            links_.on_fault(connection_, link_->fault());
            on_gone_();
        }
    }

private:
    using Attachment = std::pair<const Origin*, std::uint32_t>;

    std::uint32_t attach(const Origin& origin, std::uint64_t branch);

    const LinkContext& links_;
    EdgeIndex index_;
    std::uint32_t credit_;
    std::function<void()> on_gone_;
    SocketCounters& counters_;
    std::optional<LinkSender> link_;
    ConnectionId connection_ = 0;
    Waiter::Watch socket_watch_;
    Waiter::Watch bell_watch_;
    std::vector<Attachment> attached_;
    Attachment recent_{};
    bool given_up_ = false;
};

}  // namespace weir::transport
