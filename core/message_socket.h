#pragma once

#include <vector>

#include "core/bytes.h"
#include "core/fd.h"

namespace weir {

/// One end of a Unix SOCK_SEQPACKET socket, which carries whole messages and descriptors. No call blocks.
class MessageSocket {
public:
    static constexpr std::size_t max_bytes = 96 * kib;
    /// The kernel's limit for one message.
    static constexpr std::size_t max_fds = 253;

    struct Message {
        std::vector<std::byte> bytes;
        std::vector<Fd> fds;
    };
    enum class Result { done, again, closed };

    explicit MessageSocket(Fd fd = {}) : fd_(std::move(fd)) {}

    /// Two connected ends, closed on exec.
    static std::pair<Fd, Fd> make_pair();

    /// `bytes` must not be empty. The caller still owns the descriptors.
    [[nodiscard]] Result send(ByteView bytes, std::span<const int> fds = {}) const;

    /// Returns `closed` once the peer's last message has been read, or if a message exceeds the limits.
    [[nodiscard]] Result receive(Message& message) const;

    /// Whether the process that created the other end runs as the same user as this one.
    bool peer_is_this_user() const;

    int fd() const { return fd_.get(); }
    void close() { fd_.reset(); }

private:
    Fd fd_;
};

}  // namespace weir
