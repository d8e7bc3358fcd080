#pragma once

#include <optional>

#include "format/net/udp_decoder.h"
#include "recording/sent_cursor.h"

namespace weir::recording {

/// All that a recording's board sent, as datagrams or as stretches of a byte stream, to be framed anew. It
/// must not outlive its Recording.
class SentBytes {
public:
    /// What stands between two stretches of a byte stream.
    enum class Border {
        /// The next stretch starts a new stream, as after a new connection.
        new_stream,
        /// Some bytes of the same stream are absent. The next stretch starts with a recorded frame.
        gap,
        end,
    };

    SentBytes(const Recording& recording, std::size_t stream) : cursor_(recording, stream, {}) {}

    /// The next datagram, valid until the next call, or nothing at the end. A byte stream's frame counts as
    /// one.
    std::optional<format::UdpDatagram> next_datagram();

    /// Fills `into`, and returns less only at a border. The next call reads on behind that border.
    std::size_t read(ByteSpan into);
    /// Where read() has last stopped short.
    Border border() const { return border_; }
    /// When the last byte that was read arrived.
    WallTime arrival() const { return arrival_; }

private:
    /// Null at the end.
    const SentCursor::Sent* take();

    SentCursor cursor_;
    std::span<const SentCursor::Sent> pieces_;
    /// What read() has left of the last piece.
    ByteView unread_;
    Border border_ = Border::new_stream;
    WallTime arrival_ = 0;
};

}  // namespace weir::recording
