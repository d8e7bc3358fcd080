#include "drivers/udp/datagram_reader.h"

#include <algorithm>

#include "core/error.h"

namespace weir {
namespace {

/// Batches after which a stride that was not needed is given up.
constexpr unsigned memory = 256;

}  // namespace

DatagramReader::DatagramReader(int socket, Intake& intake)
    : socket_(socket), intake_(intake), spare_(new std::byte[batch * largest]) {
    for (std::size_t i = 0; i < batch; ++i) {
        messages_[i].msg_hdr = {.msg_iov = buffers_[i].data(), .msg_iovlen = buffers_[i].size()};
    }
}

DatagramReader::Read DatagramReader::read() {
    const ByteSpan room = intake_.room(stride_);
    const std::size_t stride = room.empty() ? 0 : stride_;
    const std::size_t most = std::min({batch, room.empty() ? batch : room.size() / stride, intake_.wanted()});
    for (std::size_t i = 0; i < most; ++i) {
        buffers_[i] = {iovec{room.data() + i * stride, stride}, iovec{spare(i) + stride, largest - stride}};
    }
    const int result =
        ::recvmmsg(socket_, messages_.data(), static_cast<unsigned>(most), MSG_DONTWAIT, nullptr);
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
        throw_errno("cannot receive from the UDP socket");
    }
    if (result <= 0) {
        return {};
    }

    Read read{static_cast<std::size_t>(result)};
    std::size_t longest = 0;
    for (const mmsghdr& message : std::span(messages_).first(read.datagrams)) {
        longest = std::max<std::size_t>(longest, message.msg_len);
        read.bytes += message.msg_len;
    }
    const bool spilt = longest > stride || room.empty();
    const bool sparse = read.bytes < read.datagrams * stride / 2;
    const WallTime arrival = wall_time();
    std::byte* packed = room.data();
    for (std::size_t i = 0; i < read.datagrams; ++i) {
        const std::size_t size = messages_[i].msg_len;
        std::byte* const received = room.data() + i * stride;
        std::byte* const place = spilt ? spare(i) : sparse ? std::exchange(packed, packed + size) : received;
        if (place != received && stride != 0) {
            std::memmove(place, received, std::min(size, stride));
        }
        const bool cut = (messages_[i].msg_hdr.msg_flags & MSG_TRUNC) != 0;
        pieces_[i] = {{place, size}, arrival, cut ? Piece::Kind::cut_datagram : Piece::Kind::datagram};
    }
    intake_.deliver(std::span(pieces_).first(read.datagrams));
    learn(longest);
    return read;
}

void DatagramReader::learn(std::size_t longest) {
    lately_longest_ = std::max(lately_longest_, longest);
    if (longest > stride_ || ++batches_ % memory == 0) {
        stride_ = round_up(std::max<std::size_t>(std::exchange(lately_longest_, longest), 1), 8);
    }
}

}  // namespace weir
