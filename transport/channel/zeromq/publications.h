#pragma once

#include <functional>
#include <unordered_map>

#include "transport/channel/zeromq/handles.h"

namespace weir::transport::zeromq {

/// A number for a new publication, which no other in this process has.
std::uint64_t new_publication();

/// Tells apart the connections that frames came over.
///
/// The descriptor cannot, since a new connection may reuse it while the old one's messages still wait.
/// All frames of a connection share one record of properties, so that record's address is the key. One
/// frame of each connection is kept, so that the address is not reused.
class ZmqPublications {
public:
    std::uint64_t of(zmq::message_t& frame);
    /// Forgets the connections that were closed at the last call too. Call it when nothing waits to be
    /// received.
    void sweep(const std::function<bool(int descriptor)>& is_open);

private:
    struct Connection {
        std::uint64_t publication = new_publication();
        int descriptor = -1;
        bool closed = false;
        zmq::message_t kept;
    };

    std::unordered_map<const char*, Connection> connections_;
};

}  // namespace weir::transport::zeromq
