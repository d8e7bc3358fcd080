#include "readout/unframed_keeper.h"

#include <algorithm>

#include "core/copy.h"
#include "core/error.h"

namespace weir::readout {
namespace {

/// A piece is begun only where there is this much room.
constexpr std::size_t least_room = sizeof(std::uint64_t) + sizeof(format::UnframedHead) + sizeof(IpAddress);
static_assert(sizeof(format::DatagramBorders) <= sizeof(IpAddress), "neither may be cut in two");

bool is_uniform(ByteView data) {
    return data.size() > 1 && std::memcmp(data.data(), data.data() + 1, data.size() - 1) == 0;
}

}  // namespace

ByteCount UnframedKeeper::room_for(std::size_t pieces, ByteCount bytes) {
    // The end of a note or a slot wastes a little, and the next note needs a start and one more head.
    const ByteCount plain = bytes + pieces * sizeof(format::UnframedHead);
    return plain + plain / 32 + 8 * least_room;
}

bool UnframedKeeper::has_room(ByteCount room, std::size_t frames) {
    if (!fits_slot(room)) {
        release_slot();
        if (publisher_.slots().free() * slot_size_ < room) {
            return false;
        }
    }
    // Each note also ends a handle of frames.
    return publisher_.has_window_room(2 * (room / format::longest_unframed_note + runtime::reserved_slots),
                                      frames);
}

std::size_t UnframedKeeper::room_in_note() const {
    return std::min(slot_.size(), note_ + format::longest_unframed_note) - filled_;
}

std::size_t UnframedKeeper::make_room() {
    if (room_in_note() < least_room) {
        close_note();
    }
    if (room_in_note() < least_room) {
        release_slot();
        slot_ = publisher_.slots().take();
        if (slot_.empty()) {
            throw Error("the pool has no slot for the bytes that fit no frame");
        }
    }
    if (filled_ == note_) {
        store(slot_.data() + filled_, notes_++);
        filled_ += sizeof notes_;
    }
    return room_in_note() - sizeof(format::UnframedHead);
}

void UnframedKeeper::add(format::UnframedHead head, ByteView data) {
    const std::uint8_t flags = head.flags;
    do {
        const ByteView part =
            data.first(std::min({data.size(), make_room(), format::longest_unframed_piece}));
        data = data.subspan(part.size());
        head.length = static_cast<std::uint32_t>(part.size());
        head.flags = flags | (data.empty() ? 0 : format::UnframedHead::continued);
        if (head.kind == format::UnframedKind::padding && is_uniform(part)) {
            head.flags |= format::UnframedHead::uniform;
        }
        last_piece_ = filled_;
        store(slot_.data() + filled_, head);
        copy_bytes(part.first(head.stored_size()), slot_.data() + filled_ + sizeof head);
        filled_ += sizeof head + head.stored_size();
        unpublished_ += sizeof head + head.stored_size();
        if (head.kind == format::UnframedKind::malformed || head.kind == format::UnframedKind::skipped ||
            head.kind == format::UnframedKind::too_large) {
            need_ = transport::UnframedNeed::always;
        }
    } while (!data.empty());
    publisher_.expect_unframed();
}

void UnframedKeeper::add_between(format::UnframedHead head, ByteView data,
                                 std::span<const format::FrameSpan> frames, std::size_t padding,
                                 const format::Framer& framer) {
    std::size_t done = 0;
    const auto add_up_to = [&](std::size_t end) {
        const ByteView gap = data.subspan(done, end - done);
        padding = std::min(padding, gap.size());
        if (padding != 0) {
            add({.frame = head.frame, .arrival = head.arrival, .kind = format::UnframedKind::padding},
                gap.first(padding));
        }
        if (padding != gap.size()) {
            add(head, gap.subspan(padding));
        }
    };
    for (const format::FrameSpan& frame : frames) {
        add_up_to(frame.offset);
        done = frame.offset + frame.length;
        padding = framer.padding_after(data.subspan(frame.offset, frame.length));
        ++head.frame;
    }
    add_up_to(data.size());
}

void UnframedKeeper::add_borders(std::uint64_t first, std::uint32_t frames, WallTime arrival) {
    if (filled_ != note_) {
        // Like datagrams that follow one another share a piece.
        const auto last = load<format::UnframedHead>(slot_.data() + last_piece_);
        std::byte* const data = slot_.data() + last_piece_ + sizeof last;
        auto borders = last.kind == format::UnframedKind::borders ? load<format::DatagramBorders>(data)
                                                                  : format::DatagramBorders();
        if (borders.frames_each == frames &&
            last.frame + std::uint64_t{frames} * borders.datagrams == first) {
            ++borders.datagrams;
            store(data, borders);
            return;
        }
    }
    add({.frame = first, .arrival = arrival, .kind = format::UnframedKind::borders},
        bytes_of(format::DatagramBorders{frames, 1}));
}

void UnframedKeeper::close_note() {
    if (filled_ != note_) {
        publisher_.add_unframed(slot_.subspan(note_, filled_ - note_),
                                std::exchange(need_, transport::UnframedNeed::with_frames));
        note_ = filled_;
    }
}

void UnframedKeeper::release_slot() {
    close_note();
    if (!slot_.empty()) {
        publisher_.slots().put_back(std::exchange(slot_, {}), publisher_.next_serial());
        publisher_.slots().completed(publisher_.committed().oldest);
    }
    note_ = filled_ = 0;
}

}  // namespace weir::readout
