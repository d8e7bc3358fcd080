#pragma once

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
    void expect(std::uint32_t frames);

    /// See HoldingHost::earlier_like().
    const HeldFrame* earlier_like(const HeldFrame& frame, const HoldingHost::Identify& identify);

    void save(Packer& state) const { state.put(marks_); }
    void restore(Unpacker& state) { marks_ = state.get<Marks>(); }

private:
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
