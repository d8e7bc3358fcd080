#include "recording/sender_cursor.h"

namespace weir::recording {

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
