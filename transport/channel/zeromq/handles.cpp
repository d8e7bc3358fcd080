#include "transport/channel/zeromq/handles.h"

#include <algorithm>
#include <array>
#include <new>

#include "core/copy.h"
#include "core/error.h"
#include "transport/channel/zeromq/zap_authenticator.h"

namespace weir::transport::zeromq {
namespace {

/// Each address that connects takes three, with its monitor.
constexpr int most_sockets = 16384;

void end_context(void* context) {
    while (zmq_ctx_term(context) != 0 && errno == EINTR) {
    }
}

void need_memory(int result) {
    if (result != 0) {
        throw std::bad_alloc();
    }
}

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

ZmqFrame counted_frame(const Part& part, const QueuedCount& count) {
    auto* const owner = new QueuedPart(part, count);
    const Part held(owner->bytes(), owner);
    return {held.bytes(), *owner};
}

}  // namespace

ZmqContext::ZmqContext() : context_(zmq_ctx_new(), end_context) {
    if (!context_) {
        throw_errno("cannot start ZeroMQ");
    }
    zmq_ctx_set(get(), ZMQ_MAX_SOCKETS, most_sockets);
}

ZmqContext::~ZmqContext() = default;

ZapAuthenticator& ZmqContext::gate() const {
    if (!authenticator_) {
        authenticator_ = std::make_unique<ZapAuthenticator>(*this);
    }
    return *authenticator_;
}

ZmqFrame::ZmqFrame(const Part& part) {
    if (part.owner() != nullptr && part.size() >= zero_copy_size) {
        share(part.bytes(), *part.owner());
        return;
    }
    need_memory(zmq_msg_init_size(&frame_, part.size()));
    copy_bytes(part.bytes(), static_cast<std::byte*>(zmq_msg_data(&frame_)));
}

void ZmqFrame::share(ByteView bytes, PartOwner& owner) {
    const auto let_go = [](void* /*data*/, void* held) { static_cast<PartOwner*>(held)->let_go(); };
    need_memory(
        zmq_msg_init_data(&frame_, const_cast<std::byte*>(bytes.data()), bytes.size(), let_go, &owner));
    owner.hold();
}

ZmqHandle::ZmqHandle(const ZmqContext& context, int type)
    : socket_(zmq_socket(context.get(), type), zmq_close) {
    if (!socket_) {
        throw_errno("cannot make a ZeroMQ socket");
    }
    set(ZMQ_LINGER, 0);
}

void ZmqHandle::set_bytes(int option, ByteView value) {
    if (zmq_setsockopt(get(), option, value.empty() ? nullptr : value.data(), value.size()) != 0) {
        const int code = errno;
        throw_errno("cannot set ZeroMQ's socket option " + std::to_string(option), code);
    }
}

void ZmqHandle::set(int option, int value) {
    set_bytes(option, bytes_of(value));
}

void ZmqHandle::set_wide(int option, std::int64_t value) {
    set_bytes(option, bytes_of(value));
}

void ZmqHandle::set_text(int option, std::string_view value) {
    set_bytes(option, text_bytes(value));
}

std::string ZmqHandle::text(int option) const {
    std::array<char, 1024> value{};
    std::size_t size = value.size() - 1;
    zmq_getsockopt(get(), option, value.data(), &size);
    return value.data();
}

int ZmqHandle::send(ZmqFrame& frame, bool more) {
    while (zmq_msg_send(frame.get(), get(), ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0)) < 0) {
        if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

int ZmqHandle::send(std::span<const Part> parts, const QueuedCount& queued) {
    int failure = 0;
    for (const Part& part : parts) {
        ZmqFrame frame = queued && &part == &parts.back() ? counted_frame(part, queued) : ZmqFrame(part);
        const int code = send(frame, &part != &parts.back());
        if (code != 0 && &part == &parts.front()) {
            return code;
        }
        // When the peer goes in mid-message, libzmq takes the first parts back and discards up to the last.
        failure = code != 0 ? code : failure;
    }
    return failure;
}

bool ZmqHandle::receive(ZmqFrame& frame) {
    while (zmq_msg_recv(frame.get(), get(), ZMQ_DONTWAIT) < 0) {
        if (errno != EINTR) {
            return false;
        }
    }
    return true;
}

int ZmqHandle::events() {
    int events = 0;
    std::size_t size = sizeof events;
    while (zmq_getsockopt(get(), ZMQ_EVENTS, &events, &size) != 0 && errno == EINTR) {
    }
    return events;
}

int ZmqHandle::fd() const {
    int fd = -1;
    std::size_t size = sizeof fd;
    zmq_getsockopt(get(), ZMQ_FD, &fd, &size);
    return fd;
}

}  // namespace weir::transport::zeromq
