#pragma once

#include <algorithm>

#include "runtime/holding/frame_store.h"

namespace weir::runtime {

/// Finds earlier frames in a FrameStore's ring, also those that were let go and are not yet overwritten.
///
/// It reads the ring only when it is asked, so frames that raise no question cost nothing. It reaches back
/// through half of the ring, and at most about 130,000 frames.
class FrameIndex {
public:
    explicit FrameIndex(const FrameStore& store) : store_(store) {}

    /// Call it before the store gets `frames` more.
    void expect(std::uint32_t frames) {
        auto& positions = marks_.positions;
        const std::uint64_t head = store_.bounds().head;
        if (marks_.frames >= most_entries / positions.size() ||
            head - positions.back() >= store_.size() / 2 / positions.size()) {
            std::shift_left(positions.begin(), positions.end(), 1);
            positions.back() = head;
            marks_.frames = 0;
        }
        marks_.frames += frames;
    }

    /// See HoldingHost::earlier_like().
    const HeldFrame* earlier_like(const HeldFrame& frame, const HoldingHost::Identify& identify) {
        buckets_.resize(most_entries);
        entries_.resize(most_entries);
        const std::uint64_t end = store_.position_of(frame);
        // A predecessor may have overwritten the oldest part of the ring after its last commit.
        const std::uint64_t head = store_.bounds().head;
        const auto mark =
            std::ranges::lower_bound(marks_.positions, head - std::min(head, store_.size() / 2));
        const std::uint64_t start = mark != marks_.positions.end() ? *mark : end;

        for (entered_ = std::max(entered_, start); entered_ < head; entered_ = store_.after(entered_)) {
            const HeldFrame* earlier = store_.at(entered_);
            if (const std::optional<std::uint64_t> identity =
                    earlier != nullptr ? identify(*earlier) : std::nullopt) {
                std::uint64_t& bucket = buckets_[*identity % most_entries];
                ++serial_;
                entries_[serial_ % most_entries] = {*identity, entered_, std::exchange(bucket, serial_)};
            }
        }

        const std::optional<std::uint64_t> wanted = identify(frame);
        std::uint64_t serial = wanted ? buckets_[*wanted % most_entries] : 0;
        while (serial != 0 && serial_ - serial < most_entries) {
            const Entry& entry = entries_[serial % most_entries];
            if (entry.position < start) {
                break;
            }
            // A frame that has overtaken others lies before them in the ring, and may still be waiting for
            // them.
            const HeldFrame* other = store_.at(entry.position);
            const bool is_own = other->stream == frame.stream;
            if (entry.identity == wanted && ((is_own && other->number < frame.number) ||
                                             (entry.position < end && (!is_own || other->released != 0)))) {
                return other;
            }
            serial = entry.previous;
        }
        return nullptr;
    }

    void save(Packer& state) const { state.put(marks_); }
    void restore(Unpacker& state) { marks_ = state.get<Marks>(); }

private:
    static constexpr std::size_t most_entries = 1U << 17U;

    /// Places in the ring at which a frame starts, oldest first, and the frames since the last of them.
    struct Marks {
        std::array<std::uint64_t, 16> positions{};
        std::uint64_t frames = 0;
    };

    struct Entry {
        std::uint64_t identity = 0;
        std::uint64_t position = 0;
        /// The serial number of the entry before it in its bucket. Entries are numbered from 1.
        std::uint64_t previous = 0;
    };

    const FrameStore& store_;
    Marks marks_;
    /// The frames before this position have been entered.
    std::uint64_t entered_ = 0;
    std::uint64_t serial_ = 0;
    /// Both have a fixed size, and are made at the first question.
    std::vector<std::uint64_t> buckets_;
    std::vector<Entry> entries_;
};

}  // namespace weir::runtime
