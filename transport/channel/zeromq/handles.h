#pragma once

#include <memory>
#include <zmq.hpp>

#include "transport/channel/message.h"

/// What weir adds to cppzmq's context, socket and message.
namespace weir::transport::zeromq {

/// From this size on a part is sent from its own memory. Below it, a copy costs less than the bookkeeping.
inline constexpr std::size_t zero_copy_size = 4 * kib;

class ZapAuthenticator;

/// libzmq's threads. The context must outlive its sockets, and its destructor waits while they linger.
class ZmqContext {
public:
    ZmqContext();
    ~ZmqContext();

    /// Checks who connects to the sockets of this context. The first call starts it.
    ZapAuthenticator& authenticator() const;

private:
    friend class ZmqHandle;

    /// Its thread ends with `context_`, so it is destroyed after that.
    mutable std::unique_ptr<ZapAuthenticator> authenticator_;
    mutable zmq::context_t context_;
};

/// Shares the memory of a large part that has an owner, and copies any other part.
zmq::message_t frame_of(const Part& part);
/// Shares the memory, however small. libzmq may release `owner` on any thread.
zmq::message_t frame_of(ByteView bytes, PartOwner& owner);

inline ByteView frame_bytes(const zmq::message_t& frame) {
    return {frame.data<std::byte>(), frame.size()};
}

/// Keeps a received frame for as long as a Part points into it.
class ReceivedFrame final : public PartOwner {
public:
    zmq::message_t frame;

private:
    void released() override { delete this; }
};

/// How many messages libzmq still holds. It may let go of them on its own thread, after their socket has
/// closed.
using QueuedCount = std::shared_ptr<std::atomic<std::uint64_t>>;

/// A socket that does not linger unless it is told to. The calls below never block. Unlike cppzmq's, they do
/// not throw when a signal interrupts them or a peer has gone.
class ZmqHandle : public zmq::socket_t {
public:
    /// Throws Error.
    ZmqHandle(const ZmqContext& context, int type);

    /// Returns 0 and empties the frame, or returns the errno value.
    int send(zmq::message_t& frame, bool more);
    /// The same for a whole message. After a failure no part of it has gone. If there is a count, the message
    /// is in it until libzmq has written or dropped its last part.
    int send(std::span<const Part> parts, const QueuedCount& queued = {});
    bool receive(zmq::message_t& frame);

    /// ZMQ_POLLIN and ZMQ_POLLOUT. It takes a system call.
    int events();
    /// Readable when events() may have changed since the last call on this socket. Any call may swallow that
    /// signal, so events(), or a receive() that finds nothing, must be the last one before a sleep.
    int fd() const { return get(zmq::sockopt::fd); }
};

}  // namespace weir::transport::zeromq
