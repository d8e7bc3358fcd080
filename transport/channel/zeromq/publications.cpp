#include "transport/channel/zeromq/publications.h"

#include <algorithm>

namespace weir::transport::zeromq {

std::uint64_t new_publication() {
    static std::atomic<std::uint64_t> last{0};
    return ++last;
}

std::uint64_t ZmqPublications::of(zmq::message_t& frame) {
    const auto [found, is_new] = connections_.try_emplace(zmq_msg_gets(frame.handle(), "Socket-Type"));
    Connection& connection = found->second;
    if (is_new) {
        connection.descriptor = zmq_msg_get(frame.handle(), ZMQ_SRCFD);
    }
    if (is_new || frame.size() < connection.kept.size()) {
        connection.kept.copy(frame);
    }
    connection.closed = false;
    return connection.publication;
}

void ZmqPublications::sweep(const std::function<bool(int)>& is_open) {
    std::unordered_map<int, std::uint64_t> newest;
    for (const auto& [key, connection] : connections_) {
        newest[connection.descriptor] = std::max(newest[connection.descriptor], connection.publication);
    }
    for (auto each = connections_.begin(); each != connections_.end();) {
        Connection& connection = each->second;
        const bool closed =
            !is_open(connection.descriptor) || newest[connection.descriptor] != connection.publication;
        const bool was_closed = std::exchange(connection.closed, closed);
        each = closed && was_closed ? connections_.erase(each) : std::next(each);
    }
}

}  // namespace weir::transport::zeromq
