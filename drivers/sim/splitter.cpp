#include "drivers/sim/splitter.h"

#include <algorithm>

#include "readout/context_keeper.h"

namespace weir::drivers::sim {

Splitter::Splitter(Feed& feed, const format::Format& format, std::size_t longest, Mode mode,
                   const Position& from, ByteView header)
    : feed_(feed),
      framer_(format, longest),
      mode_(mode),
      by_transfer_(format.length() == format::Format::Length::transfer),
      done_(from.done) {
    framer_.resume_header(header);
    framer_.resume(from.framer);
}

Splitter::Position Splitter::position() const {
    return {held_.empty() ? feed_.position() : held_.front().position, done_, framer_.state()};
}

std::optional<Step> Splitter::next() {
    if (!held_.empty() && piece_.kind == readout::Piece::Kind::datagram) {
        return next_of_datagram();
    }
    if (unread_ != 0 && !stuck_) {
        return next_of_stream();
    }
    if (closing_) {
        closing_ = false;
        held_.clear();
        done_ = 0;
        framer_.resume(0);
        return Step{.piece = {.kind = readout::Piece::Kind::stream_end}};
    }
    const FeedPosition position = feed_.position();
    if (const std::optional<readout::Piece> piece = feed_.next()) {
        return take(*piece, position);
    }
    if (feed_.ended() && !held_.empty()) {
        return take({.kind = readout::Piece::Kind::stream_end}, position);
    }
    return {};
}

std::optional<Step> Splitter::take(const readout::Piece& piece, const FeedPosition& position) {
    if (piece.kind == readout::Piece::Kind::stream_end) {
        held_.push_back({position, SIZE_MAX});
        piece_.kind = piece.kind;
        closing_ = true;
        stuck_ = false;
        return {};
    }
    piece_ = piece;
    if (piece.kind == readout::Piece::Kind::bytes && !by_transfer_) {
        // After a resume, the start of the first piece is done already.
        const ByteView fresh = piece.data.subspan(held_.empty() ? std::min(done_, piece.data.size()) : 0);
        stream_.erase(stream_.begin(), stream_.end() - static_cast<std::ptrdiff_t>(unread_));
        stream_.insert(stream_.end(), fresh.begin(), fresh.end());
        unread_ = stream_.size();
        stuck_ = false;
        held_.push_back({position, piece.data.size()});
        advance(0);
        return {};
    }
    if (piece.kind != readout::Piece::Kind::datagram) {
        readout::adopt_header(framer_, piece);
        const bool whole = piece.kind == readout::Piece::Kind::frame && framer_.is_frame(piece.data);
        return Step{.piece = piece,
                    .frames = whole || piece.kind == readout::Piece::Kind::transfer_end ? 1U : 0U};
    }
    if (!framer_.split(piece.data, frames_) || mode_ == Mode::keep) {
        return Step{.piece = piece, .frames = frames_.size()};
    }
    held_.push_back({position, frames_.size()});
    advance(0);
    return {};
}

Step Splitter::next_of_datagram() {
    const format::FrameSpan frame = frames_[done_];
    advance(1);
    return {.piece = {piece_.data.subspan(frame.offset, frame.length), piece_.arrival,
                      readout::Piece::Kind::frame, piece_.sender},
            .frames = 1};
}

std::optional<Step> Splitter::next_of_stream() {
    const ByteView data = ByteView(stream_).last(unread_);
    format::FrameSpan frame{};
    format::Framer::Scan scan =
        framer_.scan(data, closing_ ? format::Ending::closed : format::Ending::open, {&frame, 1});
    if (scan.consumed == 0 && !scan.has_header) {
        stuck_ = true;
        return {};
    }
    scan.skipped += scan.too_large_bytes;
    if (mode_ == Mode::frames && scan.frames != 0 && scan.skipped != 0) {
        // The skipped bytes are a step of their own, and the next scan finds the frame again.
        scan = {.consumed = frame.offset, .skipped = scan.skipped};
        framer_.resume_at_frame();
    }
    unread_ -= scan.consumed;
    advance(scan.consumed);
    if (mode_ == Mode::frames && scan.has_header) {
        return Step{.piece = {data.first(scan.header), piece_.arrival, readout::Piece::Kind::header}};
    }
    if (mode_ == Mode::keep) {
        return Step{.piece = {data.first(scan.consumed), piece_.arrival}, .frames = scan.frames};
    }
    if (scan.frames == 0) {
        // Any padding belongs to the frame before, so it comes first.
        return Step{.piece = {data.first(scan.consumed).last(scan.skipped), piece_.arrival}};
    }
    return Step{{data.subspan(frame.offset, frame.length), piece_.arrival, readout::Piece::Kind::frame}, 1};
}

void Splitter::advance(std::size_t amount) {
    done_ += amount;
    auto first = held_.begin();
    for (; first != held_.end() && done_ >= first->size; ++first) {
        done_ -= first->size;
    }
    held_.erase(held_.begin(), first);
}

}  // namespace weir::drivers::sim
