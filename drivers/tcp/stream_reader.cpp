#include "drivers/tcp/stream_reader.h"

#include <algorithm>
#include <cerrno>

namespace weir {

void StreamReader::recover() {
    const ReadLog::Read last = log_.last();
    const std::uint64_t length = state_.messages[log_.reads() % 2].msg_len;
    const std::uint64_t committed = intake_.progress().committed;
    if (committed < last.unit + length) {
        const std::uint64_t size = last.unit + length - committed;
        const WallTime arrival = state_.arrival != 0 ? state_.arrival : wall_time();
        intake_.deliver(std::array{Piece{log_.earlier(last.offset + length - size, size), arrival}});
    }
}

mmsghdr& StreamReader::begin(ByteView room) {
    mmsghdr& message = state_.messages[(log_.reads() + 1) % 2];
    message = {};
    log_.begin(intake_, room);
    return message;
}

StreamReader::Read StreamReader::read(int socket, std::size_t most) {
    ByteSpan room = intake_.room(least_read);
    if (!room.empty() && room.data() != end_) {
        // Only an unfinished frame moves along to a new slot, so all that came before it must be committed.
        if (const Intake::Progress progress = intake_.progress(); progress.committed != progress.delivered) {
            intake_.publish();
            room = intake_.room(least_read);
        }
        end_ = room.data();
    }
    if (room.empty()) {
        return {Read::Result::full};
    }
    iovec buffer{room.data(), std::min(room.size(), most)};
    mmsghdr& message = begin(room);
    message.msg_hdr = {.msg_iov = &buffer, .msg_iovlen = 1};
    // Unlike recv, this call stores the length itself, before the process can die.
    if (::recvmmsg(socket, &message, 1, MSG_DONTWAIT, nullptr) < 0) {
        return {errno == EAGAIN || errno == EINTR ? Read::Result::nothing : Read::Result::failed, 0, errno};
    }
    if (message.msg_len == 0) {
        return {Read::Result::closed};
    }
    state_.arrival = wall_time();
    end_ = room.data() + message.msg_len;
    intake_.deliver(std::array{Piece{room.first(message.msg_len), state_.arrival}});
    return {Read::Result::data, message.msg_len};
}

void StreamReader::commit_break() {
    intake_.publish();
    begin({});
}

}  // namespace weir
