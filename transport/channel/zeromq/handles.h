#pragma once

#include <zmq.h>

#include <memory>
#include <string>

#include "transport/channel/message.h"

/// Owners of libzmq's objects.
namespace weir::transport::zeromq {

/// From this size on a part is sent from its own memory. Below it, a copy costs less than the bookkeeping.
inline constexpr std::size_t zero_copy_size = 4 * kib;

class ZapAuthenticator;

/// libzmq's threads. It outlives its sockets, and its end waits for as long as they linger.
class ZmqContext {
public:
    ZmqContext();
    ~ZmqContext();

    void* get() const { return context_.get(); }
    /// It is started on the first call.
    ZapAuthenticator& gate() const;

private:
    mutable std::unique_ptr<ZapAuthenticator> authenticator_;
    std::unique_ptr<void, void (*)(void*)> context_;
};

/// One part of a message, as libzmq holds it.
class ZmqFrame {
public:
    ZmqFrame() { zmq_msg_init(&frame_); }
    /// Shares the memory of a large part that has an owner, and copies any other.
    explicit ZmqFrame(const Part& part);
    /// Shares the memory, however small. `owner` is let go of on any thread.
    ZmqFrame(ByteView bytes, PartOwner& owner) { share(bytes, owner); }
    ZmqFrame(const ZmqFrame&) = delete;
    ZmqFrame& operator=(const ZmqFrame&) = delete;
    ~ZmqFrame() { zmq_msg_close(&frame_); }

    zmq_msg_t* get() { return &frame_; }
    ByteView bytes() { return {static_cast<const std::byte*>(zmq_msg_data(&frame_)), zmq_msg_size(&frame_)}; }
    bool has_more() const { return zmq_msg_more(&frame_) != 0; }
    /// A property of the connection that it came over, or nullptr.
    const char* property(const char* name) const { return zmq_msg_gets(&frame_, name); }

private:
    void share(ByteView bytes, PartOwner& owner);

    zmq_msg_t frame_;
};

/// How many messages libzmq still holds. It may let go of them on its own thread, after their socket has
/// closed.
using QueuedCount = std::shared_ptr<std::atomic<std::uint64_t>>;

/// A socket. No call blocks, and those that set it up throw Error.
class ZmqHandle {
public:
    ZmqHandle(const ZmqContext& context, int type);

    void* get() const { return socket_.get(); }
    void set(int option, int value);
    void set_wide(int option, std::int64_t value);
    void set_text(int option, std::string_view value);
    std::string text(int option) const;

    /// Returns 0 and empties the frame, or returns the errno value.
    int send(ZmqFrame& frame, bool more);
    /// The same for a whole message. After a failure no part of it has gone. If there is a count, the message
    /// is in it until libzmq has written or dropped its last part.
    int send(std::span<const Part> parts, const QueuedCount& queued = {});
    bool receive(ZmqFrame& frame);

    /// ZMQ_POLLIN and ZMQ_POLLOUT. It takes a system call.
    int events();
    /// Readable when events() may have changed since the last call on this socket. Any call may swallow that
    /// news, so events(), or a receive() that finds nothing, must be the last one before a sleep.
    int fd() const;

private:
    void set_bytes(int option, ByteView value);

    std::unique_ptr<void, int (*)(void*)> socket_;
};

}  // namespace weir::transport::zeromq
