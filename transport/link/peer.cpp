#include "transport/link/peer.h"

#include <algorithm>

namespace weir::transport {

Peer::Peer(const LinkContext& links, EdgeIndex edge, std::uint32_t credit, std::function<void()> on_gone)
    : links_(links),
      index_(edge),
      credit_(credit),
      on_gone_(std::move(on_gone)),
      counters_(links.out_sockets[links.topology.edges[edge].out_index]) {}

void Peer::connect(Fd socket, ConnectionId connection) {
    if (link_) {
        on_gone_();
    }
    link_.emplace(std::move(socket), LinkSender::Settings{credit_, index_, links_.topology.edges.size()});
    connection_ = connection;
    bell_watch_ = links_.waiter.watch(link_->bell_fd(), [this] { link_->clear_bell(); });
    socket_watch_ = links_.waiter.watch(link_->socket_fd(), [this] {
        MessageSocket::Message message;
        if (MessageSocket(Fd::copy_of(link_->socket_fd())).receive(message) == MessageSocket::Result::done) {
            links_.on_fault(connection_, "it wrote to the link's socket");
        }
        on_gone_();
    });
}

void Peer::give_up() {
    if (link_) {
        on_gone_();
    }
    given_up_ = true;
}

Fd Peer::disconnect() {
    socket_watch_.reset();
    bell_watch_.reset();
    Fd lease = link_->close();
    link_.reset();
    attached_.clear();
    recent_ = {};
    return lease;
}

std::uint32_t Peer::attach(const Origin& origin, std::uint64_t branch) {
    const auto found = std::ranges::find(attached_, &origin, &Attachment::first);
    recent_ =
        found != attached_.end() ? *found : attached_.emplace_back(&origin, link_->attach(origin, branch));
    return recent_.second;
}

void Peer::retire(const Origin& origin) {
    const auto found = std::ranges::find(attached_, &origin, &Attachment::first);
    if (found != attached_.end()) {
        link_->retire(found->second);
        attached_.erase(found);
        recent_ = {};
    }
}

}  // namespace weir::transport
