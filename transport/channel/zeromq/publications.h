#pragma once

#include <functional>
#include <unordered_map>

#include "transport/channel/zeromq/handles.h"

namespace weir::transport::zeromq {

/// A number for a new publication, which no other in this process has.
std::uint64_t new_publication();

/// Tells apart the connections that frames came over.
///
/// A descriptor does not, since a new connection may have it while the last one's messages still wait. But
/// all frames of a connection share one record of its properties, and a frame that is kept keeps that in its
/// place.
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
