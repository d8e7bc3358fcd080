#include "recording/sent_cursor.h"

#include <algorithm>
#include <utility>

namespace weir::recording {
namespace {

SentCursor::Kind frame_kind(const RecordedStream& stream) {
    return stream.account && stream.account->in_datagrams ? SentCursor::Kind::datagram
                                                          : SentCursor::Kind::frame;
}

/// Nothing for a kind that holds none of the board's data, such as one of a later weir.
std::optional<SentCursor::Kind> stream_kind(format::UnframedKind kind) {
    switch (kind) {
        case format::UnframedKind::skipped:
            return SentCursor::Kind::skipped;
        case format::UnframedKind::too_large:
            return SentCursor::Kind::too_large;
        case format::UnframedKind::padding:
        case format::UnframedKind::unfinished:
            return SentCursor::Kind::padding;
        case format::UnframedKind::stream_break:
            return SentCursor::Kind::stream_break;
        case format::UnframedKind::transfer_end:
            return SentCursor::Kind::transfer_end;
        case format::UnframedKind::pause:
            return SentCursor::Kind::pause;
        default:
            return std::nullopt;
    }
}

}  // namespace

SentCursor::SentCursor(const Recording& recording, std::size_t stream, Position from,
                       std::size_t longest_datagram)
    : frame_kind_(frame_kind(recording.streams().at(stream))),
      longest_datagram_(longest_datagram),
      position_(from),
      frames_(recording.frames(stream, from.frame)),
      notes_(recording, stream, from.note),
      note_(notes_.next()) {
    if (note_ && notes_.serial() == from.note) {
        next_piece_ = std::min<std::uint64_t>(from.pieces, note_->pieces.size());
    }
    if (const auto& account = recording.streams().at(stream).account; account && !account->sources.empty()) {
        const IpAddress first = account->sources.front().address();
        gives_senders_ = !first.empty();
        if (from.frame == 0 && from.pieces == 0) {
            // The first sender has no piece of its own: addresses are recorded only from the second on.
            sender_ = first;
        }
    }
}

const RecordedFrame* SentCursor::peek_frame() {
    if (unread_.empty()) {
        unread_ = frames_.next();
    }
    return unread_.empty() ? nullptr : unread_.data();
}

void SentCursor::pop_frame() {
    position_.frame = unread_.front().number + 1;
    unread_ = unread_.subspan(1);
    ++frames_given_;
}

const format::UnframedPiece* SentCursor::peek_piece() {
    if (note_ && next_piece_ == note_->pieces.size()) {
        const std::uint64_t index = note_->index;
        note_ = notes_.next();
        next_piece_ = 0;
        lacks_note_ = note_ && note_->index != index + 1;
    }
    return note_ ? &note_->pieces[next_piece_] : nullptr;
}

void SentCursor::pop_piece() {
    position_.note = notes_.serial();
    position_.pieces = ++next_piece_;
}

std::span<const SentCursor::Sent> SentCursor::next() {
    sent_.clear();
    while (sent_.empty()) {
        const format::UnframedPiece* piece = peek_piece();
        const RecordedFrame* frame = peek_frame();
        if (piece != nullptr && (frame == nullptr || piece->head.frame <= frame->number)) {
            give_piece(*piece);
        } else if (frame != nullptr) {
            give_frames(piece != nullptr ? piece->head.frame : UINT64_MAX);
        } else {
            break;
        }
    }
    return sent_;
}

bool SentCursor::give_hole() {
    const bool lacks_frames = unread_.front().number != position_.frame;
    if (lacks_frames) {
        position_.frame = unread_.front().number;
        give(Kind::hole, {}, 0);
    }
    return lacks_frames;
}

void SentCursor::give_frames(std::uint64_t before) {
    do {
        give_hole();
        const RecordedFrame frame = unread_.front();
        pop_frame();
        give(frame_kind_, frame.bytes, frame.arrival);
    } while (!unread_.empty() && unread_.front().number < before);
}

void SentCursor::give_piece(const format::UnframedPiece& piece) {
    const format::UnframedHead head = piece.head;
    // Padding is dropped if its frame is absent. Any other piece is kept, after a hole for the absent frames.
    const bool is_orphan = head.kind == format::UnframedKind::padding && head.frame != position_.frame;
    if (std::exchange(lacks_note_, false)) {
        position_.note = notes_.serial();
        position_.pieces = 0;
        give(Kind::hole, {}, 0);
    } else if (head.kind == format::UnframedKind::borders) {
        give_datagram(piece);
    } else if (is_orphan) {
        pop_piece();
    } else if (head.frame > position_.frame) {
        position_.frame = head.frame;
        give(Kind::hole, {}, 0);
    } else if (head.kind == format::UnframedKind::malformed) {
        give_malformed();
    } else if (head.kind == format::UnframedKind::header) {
        join_pieces();
        give(Kind::header, joined_, head.arrival);
    } else if (head.kind == format::UnframedKind::malformed_sender) {
        malformed_sender_ = load<IpAddress>(piece.stored.data());
        pop_piece();
    } else if (head.kind == format::UnframedKind::sender) {
        sender_ = gives_senders_ ? load<IpAddress>(piece.stored.data()) : IpAddress();
        pop_piece();
    } else {
        pop_piece();
        if (const std::optional<Kind> kind = stream_kind(head.kind)) {
            joined_.clear();
            piece.append_to(joined_);
            give(*kind, joined_, head.arrival);
        }
    }
}

format::UnframedHead SentCursor::join_pieces() {
    joined_.clear();
    format::UnframedHead head;
    const format::UnframedPiece* piece = peek_piece();
    do {
        head = piece->head;
        piece->append_to(joined_);
        pop_piece();
    } while ((head.flags & format::UnframedHead::continued) != 0 && (piece = peek_piece()) != nullptr &&
             !lacks_note_);
    return head;
}

void SentCursor::give_malformed() {
    const format::UnframedHead head = join_pieces();
    const bool is_cut =
        (head.flags & (format::UnframedHead::cut_short | format::UnframedHead::continued)) != 0;
    give(is_cut ? Kind::cut_datagram : Kind::malformed, joined_, head.arrival);
    sent_.back().sender = malformed_sender_;
}

void SentCursor::give_datagram(const format::UnframedPiece& borders) {
    const auto [each, count] = load<format::DatagramBorders>(borders.stored.data());
    const std::uint64_t first = borders.head.frame;
    const std::uint64_t all_end = first + std::uint64_t{each} * count;
    const RecordedFrame* frame = peek_frame();
    if (frame == nullptr || frame->number >= all_end) {
        pop_piece();
        return;
    }
    if (give_hole()) {
        return;
    }
    const std::uint64_t end = frame->number - (frame->number - first) % each + each;
    const WallTime arrival = frame->arrival;
    if (end == all_end) {
        // Only the last of these datagrams can have padding, whose pieces follow.
        pop_piece();
    }
    joined_.clear();
    for (; frame != nullptr && frame->number < end && joined_.size() <= longest_datagram_;
         frame = peek_frame()) {
        joined_.insert(joined_.end(), frame->bytes.begin(), frame->bytes.end());
        pop_frame();
        for (const format::UnframedPiece* piece = nullptr;
             (piece = peek_piece()) != nullptr && !lacks_note_ &&
             piece->head.kind == format::UnframedKind::padding && piece->head.frame <= position_.frame;
             pop_piece()) {
            if (piece->head.frame == position_.frame) {
                piece->append_to(joined_);
            }
        }
    }
    give(Kind::datagram, joined_, arrival);
}

SenderCursor::SenderCursor(const Recording& recording, std::size_t stream)
    : recording_(recording), stream_(stream) {
    if (const auto& account = recording.streams().at(stream).account) {
        for (const SourceCounts& source : account->sources) {
            if (!source.address().empty()) {
                addresses_.push_back(source.address());
            }
        }
    }
}

bool SenderCursor::read_note() {
    const std::optional<format::UnframedNote> note = notes_ ? notes_->next() : std::nullopt;
    if (!note) {
        // Notes can be stored after their frames, so unless the stream has ended, the next may be absent.
        if (const auto& account = recording_.streams()[stream_].account;
            !account || account->totals.ended == 0) {
            changes_.back().sender = {};
        }
        notes_.reset();
        return false;
    }
    if (note->index != next_index_) {
        changes_.back().sender = {};
    } else if (note->index == 0) {
        // The first sender has no piece of its own: addresses are recorded only from the second on.
        changes_.back().sender = addresses_.at(0);
    }
    next_index_ = note->index + 1;
    for (const format::UnframedPiece& piece : note->pieces) {
        if (piece.head.kind == format::UnframedKind::sender) {
            changes_.push_back({piece.head.frame, load<IpAddress>(piece.stored.data())});
        }
    }
    return true;
}

IpAddress SenderCursor::sender_of(std::uint64_t frame) {
    if (changes_.empty() || frame < changes_.front().frame) {
        notes_.emplace(recording_, stream_, 0);
        next_index_ = 0;
        changes_.assign(1, {});
    }
    do {
        while (changes_.size() > 1 && changes_[1].frame <= frame) {
            changes_.pop_front();
        }
    } while (changes_.size() == 1 && read_note());
    has_met_unknown_ |= changes_.front().sender.empty();
    return changes_.front().sender;
}

}  // namespace weir::recording
