#include "core/message_socket.h"

#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include "core/error.h"

namespace weir {
namespace {

struct alignas(cmsghdr) ControlBuffer {
    std::array<std::byte, CMSG_SPACE(MessageSocket::max_fds * sizeof(int))> bytes{};
};

void take_fds(msghdr& header, std::vector<Fd>& fds) {
    for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS) {
            continue;
        }
        const auto* data = reinterpret_cast<const std::byte*>(CMSG_DATA(part));
        for (std::size_t at = 0; at + sizeof(int) <= part->cmsg_len - CMSG_LEN(0); at += sizeof(int)) {
            fds.emplace_back(load<int>(data + at));
        }
    }
}

}  // namespace

std::pair<Fd, Fd> MessageSocket::make_pair() {
    int ends[2];
    if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        throw_errno("cannot make a socket pair");
    }
    return {Fd(ends[0]), Fd(ends[1])};
}

MessageSocket::Result MessageSocket::send(ByteView bytes, std::span<const int> fds) const {
    if (bytes.size() > max_bytes || fds.size() > max_fds) {
        return Result::closed;
    }
    iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
    msghdr header{.msg_iov = &data, .msg_iovlen = 1};
    ControlBuffer control;
    if (!fds.empty()) {
        header.msg_control = control.bytes.data();
        header.msg_controllen = CMSG_SPACE(fds.size_bytes());
        cmsghdr* part = CMSG_FIRSTHDR(&header);
        part->cmsg_level = SOL_SOCKET;
        part->cmsg_type = SCM_RIGHTS;
        part->cmsg_len = CMSG_LEN(fds.size_bytes());
        std::memcpy(CMSG_DATA(part), fds.data(), fds.size_bytes());
    }
    if (::sendmsg(fd(), &header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0) {
        return Result::done;
    }
    return errno == EAGAIN ? Result::again : Result::closed;
}

MessageSocket::Result MessageSocket::receive(Message& message) const {
    message.fds.clear();
    message.bytes.resize(max_bytes);
    iovec data{message.bytes.data(), message.bytes.size()};
    ControlBuffer control;
    msghdr header{.msg_iov = &data,
                  .msg_iovlen = 1,
                  .msg_control = control.bytes.data(),
                  .msg_controllen = control.bytes.size()};
    ssize_t size = ::recvmsg(fd(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && errno == ECONNRESET) {
        // The peer died without reading all our messages. The kernel reports that once, before its data.
        size = ::recvmsg(fd(), &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    }
    if (size < 0) {
        return errno == EAGAIN ? Result::again : Result::closed;
    }
    take_fds(header, message.fds);
    message.bytes.resize(static_cast<std::size_t>(size));
    return size == 0 || (header.msg_flags & (MSG_TRUNC | MSG_CTRUNC)) != 0 ? Result::closed : Result::done;
}

bool MessageSocket::peer_is_this_user() const {
    ucred peer{};
    socklen_t size = sizeof peer;
    return ::getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

}  // namespace weir
