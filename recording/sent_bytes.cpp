#include "recording/sent_bytes.h"

#include <algorithm>

namespace weir::recording {

const SentCursor::Sent* SentBytes::take() {
    if (pieces_.empty()) {
        pieces_ = cursor_.next();
    }
    const SentCursor::Sent* piece = pieces_.empty() ? nullptr : pieces_.data();
    pieces_ = pieces_.subspan(piece != nullptr ? 1 : 0);
    return piece;
}

std::optional<format::UdpDatagram> SentBytes::next_datagram() {
    while (const SentCursor::Sent* piece = take()) {
        if (!piece->bytes.empty()) {
            return format::UdpDatagram{.payload = piece->bytes,
                                       .arrival = piece->arrival,
                                       .cut = piece->kind == SentCursor::Kind::cut_datagram,
                                       .sender = piece->sender};
        }
    }
    return std::nullopt;
}

std::size_t SentBytes::read(ByteSpan into) {
    using Kind = SentCursor::Kind;
    std::size_t done = 0;
    while (done < into.size()) {
        if (unread_.empty()) {
            const SentCursor::Sent* piece = take();
            if (piece == nullptr || piece->kind == Kind::stream_break) {
                border_ = piece == nullptr ? Border::end : Border::new_stream;
                break;
            }
            if (piece->kind == Kind::hole || piece->kind == Kind::pause) {
                border_ = Border::gap;
                break;
            }
            unread_ = piece->bytes;
            arrival_ = std::max(arrival_, piece->arrival);
        }
        const std::size_t size = std::min(unread_.size(), into.size() - done);
        std::ranges::copy(unread_.first(size), into.subspan(done).begin());
        unread_ = unread_.subspan(size);
        done += size;
    }
    return done;
}

}  // namespace weir::recording
