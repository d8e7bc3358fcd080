#include "drivers/udp/datagram_reader.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"

namespace weir::drivers {

KernelDrops::KernelDrops(const UdpSocket& socket, State& state, NamedCounters& counters)
    : socket_(socket),
      state_(state),
      drops_(counters.get("kernel_drops",
                          "Datagrams that the kernel dropped: a full socket buffer, or a bad checksum")),
      trailing_(counters.get("trailing_drops", "The kernel drops that no datagram has followed yet",
                             CounterKind::gauge)) {
    if (!state.has_baseline) {
        state.baseline = state.followed = socket.drops();
        state.has_baseline = true;
    }
}

void KernelDrops::count() {
    const std::uint32_t total = socket_.drops();
    // The counter itself says how much has been counted, so a death at any line counts nothing twice.
    const std::uint32_t uncounted = total - state_.baseline - static_cast<std::uint32_t>(drops_.get());
    if (uncounted != 0 && drops_.get() == 0) {
        log_warning(
            "the kernel is dropping datagrams: raise the driver's `buffer`, or give the readout a core of "
            "its own with `cpus`");
    }
    trailing_.set(std::min<std::uint64_t>(total - state_.followed, drops_.get() + uncounted));
    drops_.add(uncounted);
}

namespace {

/// Batches after which a stride that was not needed is given up.
constexpr unsigned memory = 256;
/// The length of a message that the kernel has not filled. An empty datagram has the length 0.
constexpr unsigned unfilled = UINT32_MAX;

readout::Piece piece_of(const DatagramReader::Datagram& datagram, const std::byte* data) {
    return {{data, datagram.size}, datagram.arrival, datagram.kind, datagram.sender};
}

}  // namespace

DatagramReader::DatagramReader(int socket, const readout::BoardContext& context, State& state,
                               KernelDrops& drops)
    : socket_(socket),
      intake_(context.intake),
      log_(*context.reads),
      state_(state),
      store_(log_.scratch<Store>()),
      drops_(drops),
      wants_senders_(context.format.tells_senders_apart()) {}

void DatagramReader::recover() {
    if (const readout::ReadLog::Read call = log_.last();
        log_.reads() != 0 && call.unit == state_.listed.get()) {
        // The predecessor died before it had listed what its last call received.
        const auto count = static_cast<std::size_t>(
            std::ranges::find(state_.messages, unfilled, &mmsghdr::msg_len) - state_.messages.begin());
        list(call, log_.earlier(call.offset, count * call.stride).data(), count);
    }
    for (std::uint64_t unit = intake_.progress().delivered; unit < state_.listed.get(); ++unit) {
        const Datagram& datagram = listed(unit);
        const std::uint64_t offset = datagram.offset.get();
        intake_.deliver(
            std::array{piece_of(datagram, datagram.in_spare ? &store_.spare.at(offset)
                                                            : log_.earlier(offset, datagram.size).data())});
    }
}

ByteSpan DatagramReader::find_room() {
    const ByteSpan room = intake_.room(stride_);
    const readout::Intake::Progress progress = intake_.progress();
    const std::uint64_t uncommitted = progress.delivered - progress.committed;
    // Unless the room follows the last datagram, the intake has copied or dropped that one. The next call
    // may then overwrite what is listed.
    if (uncommitted == 0 || (room.data() == end_ && uncommitted + batch <= store_.datagrams.size())) {
        return room;
    }
    intake_.publish();
    return intake_.room(stride_);
}

DatagramReader::Read DatagramReader::read() {
    if (!recovered_) {
        recover();
        intake_.publish();
        recovered_ = true;
    }
    if (intake_.wanted() == 0) {
        return {};
    }
    const ByteSpan room = find_room();
    const std::size_t stride = room.empty() ? 0 : stride_;
    const std::size_t most = std::min({batch, room.empty() ? batch : room.size() / stride, intake_.wanted()});
    for (std::size_t i = 0; i < most; ++i) {
        buffers_[i] = {iovec{room.data() + i * stride, stride}, iovec{spare(i) + stride, largest - stride}};
    }
    for (std::size_t i = 0; i < filled_; ++i) {
        State::Envelope& envelope = state_.envelopes[i];
        state_.messages[i].msg_len = unfilled;
        state_.messages[i].msg_hdr = {.msg_name = wants_senders_ ? &envelope.sender : nullptr,
                                      .msg_namelen = sizeof envelope.sender,
                                      .msg_iov = buffers_[i].data(),
                                      .msg_iovlen = buffers_[i].size(),
                                      .msg_control = envelope.control.data(),
                                      .msg_controllen = envelope.control.size()};
    }
    log_.begin(intake_, room, stride);
    const int result =
        ::recvmmsg(socket_, state_.messages.data(), static_cast<unsigned>(most), MSG_DONTWAIT, nullptr);
    if (result < 0 && errno != EAGAIN && errno != EINTR) {
        throw_errno("cannot receive from the UDP socket");
    }
    filled_ = static_cast<std::size_t>(std::max(result, 0));
    if (filled_ == 0) {
        return {};
    }

    const readout::ReadLog::Read call = log_.last();
    const Read read = list(call, room.data(), filled_);
    const bool in_spare = listed(call.unit).in_spare;
    if (!in_spare && read.bytes < filled_ * stride / 2) {
        pack(call.unit, filled_);
    }
    const std::byte* const base = in_spare ? store_.spare.data() : intake_.pool().data();
    for (std::size_t i = 0; i < filled_; ++i) {
        const Datagram& datagram = listed(call.unit + i);
        pieces_[i] = piece_of(datagram, base + datagram.offset.get());
    }
    end_ = std::to_address(pieces_[filled_ - 1].data.end());
    intake_.deliver(std::span(pieces_).first(filled_));
    return read;
}

DatagramReader::Read DatagramReader::list(const readout::ReadLog::Read& call, const std::byte* room,
                                          std::size_t count) {
    Read read{count};
    if (count == 0) {
        return read;
    }
    std::size_t longest = 0;
    for (const mmsghdr& message : std::span(state_.messages).first(count)) {
        longest = std::max<std::size_t>(longest, message.msg_len);
        read.bytes += message.msg_len;
    }
    const bool spilt = longest > call.stride || call.stride == 0;
    const WallTime arrival = wall_time();
    for (std::size_t i = 0; i < count; ++i) {
        const mmsghdr& message = state_.messages[i];
        if (spilt && call.stride != 0) {
            std::memcpy(spare(i), room + i * call.stride,
                        std::min<std::size_t>(message.msg_len, call.stride));
        }
        Datagram& datagram = listed(call.unit + i);
        datagram.offset.set(spilt ? i * largest : call.offset + i * call.stride);
        datagram.arrival = arrival;
        if (wants_senders_) {
            datagram.sender = IpAddress::of(reinterpret_cast<const sockaddr&>(state_.envelopes[i].sender));
        }
        datagram.size = message.msg_len;
        datagram.in_spare = spilt;
        const bool cut = (message.msg_hdr.msg_flags & MSG_TRUNC) != 0;
        datagram.kind = cut ? readout::Piece::Kind::cut_datagram : readout::Piece::Kind::datagram;
    }
    // SO_RXQ_OVFL is the one control message that the socket gives, and only once it has dropped something.
    if (state_.messages[count - 1].msg_hdr.msg_controllen != 0) {
        drops_.follow(load<std::uint32_t>(state_.envelopes[count - 1].control.data() + CMSG_LEN(0)));
    }
    readout::keep_order();
    state_.listed.set(call.unit + count);
    readout::keep_order();
    learn(longest);
    return read;
}

void DatagramReader::pack(std::uint64_t first, std::size_t count) {
    std::byte* const pool = intake_.pool().data();
    std::uint64_t packed = listed(first).offset.get();
    for (std::uint64_t unit = first; unit < first + count; ++unit) {
        Datagram& datagram = listed(unit);
        // A datagram that would overlap itself stays, since a death inside that move would spoil it.
        if (packed + datagram.size <= datagram.offset.get()) {
            std::memcpy(pool + packed, pool + datagram.offset.get(), datagram.size);
            readout::keep_order();
            datagram.offset.set(packed);
            readout::keep_order();
        }
        packed = datagram.offset.get() + datagram.size;
    }
}

void DatagramReader::learn(std::size_t longest) {
    lately_longest_ = std::max(lately_longest_, longest);
    if (longest > stride_ || ++batches_ % memory == 0) {
        stride_ = round_up(std::max<std::size_t>(std::exchange(lately_longest_, longest), 1), 8);
    }
}

}  // namespace weir::drivers
