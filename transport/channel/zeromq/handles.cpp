#include "transport/channel/zeromq/handles.h"

#include "core/error.h"
#include "transport/channel/zeromq/zap_authenticator.h"

namespace weir::transport::zeromq {
namespace {

/// Each address that connects takes three, with its monitor.
constexpr int most_sockets = 16384;

class QueuedPart final : public PartOwner {
public:
    QueuedPart(const Part& part, QueuedCount count)
        : part_(part.size() >= zero_copy_size ? part.kept() : Part::copy_of(part.bytes())),
          count_(std::move(count)) {
        ++*count_;
    }

    ByteView bytes() const { return part_.bytes(); }

private:
    void released() override {
        --*count_;
        delete this;
    }

    Part part_;
    QueuedCount count_;
};

zmq::message_t counted_frame(const Part& part, const QueuedCount& count) {
    auto* const owner = new QueuedPart(part, count);
    const Part held(owner->bytes(), owner);
    return frame_of(held.bytes(), *owner);
}

}  // namespace

ZmqContext::ZmqContext() try : context_(1, most_sockets) {
} catch (const zmq::error_t& error) {
    throw_errno("cannot start ZeroMQ", error.num());
}

ZmqContext::~ZmqContext() = default;

ZapAuthenticator& ZmqContext::authenticator() const {
    if (!authenticator_) {
        authenticator_ = std::make_unique<ZapAuthenticator>(*this);
    }
    return *authenticator_;
}

zmq::message_t frame_of(const Part& part) {
    if (part.owner() != nullptr && part.size() >= zero_copy_size) {
        return frame_of(part.bytes(), *part.owner());
    }
    return {part.bytes().data(), part.size()};
}

zmq::message_t frame_of(ByteView bytes, PartOwner& owner) {
    const auto let_go = [](void* /*data*/, void* held) { static_cast<PartOwner*>(held)->let_go(); };
    zmq::message_t frame(const_cast<std::byte*>(bytes.data()), bytes.size(), let_go, &owner);
    owner.hold();
    return frame;
}

ZmqHandle::ZmqHandle(const ZmqContext& context, int type) try : socket_t(context.context_, type) {
    set(zmq::sockopt::linger, 0);
} catch (const zmq::error_t& error) {
    throw_errno("cannot make a ZeroMQ socket", error.num());
}

int ZmqHandle::send(zmq::message_t& frame, bool more) {
    while (zmq_msg_send(frame.handle(), handle(), ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)) < 0) {
        if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

int ZmqHandle::send(std::span<const Part> parts, const QueuedCount& queued) {
    int failure = 0;
    for (const Part& part : parts) {
        zmq::message_t frame =
            queued && &part == &parts.back() ? counted_frame(part, queued) : frame_of(part);
        const int code = send(frame, &part != &parts.back());
        if (code != 0 && &part == &parts.front()) {
            return code;
        }
        // When the peer goes in mid-message, libzmq takes the first parts back and discards up to the last.
        failure = code != 0 ? code : failure;
    }
    return failure;
}

bool ZmqHandle::receive(zmq::message_t& frame) {
    while (zmq_msg_recv(frame.handle(), handle(), ZMQ_DONTWAIT) < 0) {
        if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

int ZmqHandle::events() {
    int events = 0;
    std::size_t size = sizeof events;
    while (zmq_getsockopt(handle(), ZMQ_EVENTS, &events, &size) != 0 && errno == EINTR) {
    }
    return events;
}

}  // namespace weir::transport::zeromq
