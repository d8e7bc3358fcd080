#pragma once

#include <cstdint>

#include "core/fixed_list.h"
#include "format/frame_pace.h"
#include "format/frame_print.h"
#include "format/holes.h"
#include "format/second_length.h"

namespace weir {

/// A jump in one source's counter. This layout is stored.
struct Gap {
    /// The stream's number of the frame that showed the jump.
    std::uint64_t frame;
    /// The first counter value that was passed over.
    std::uint64_t sequence;
    /// How many frames were passed over. Some may still arrive late.
    std::uint64_t count;
    /// The source's position in SourceTracker::sources().
    std::uint32_t source;
    std::uint32_t reserved;
};
static_assert(sizeof(Gap) == 32);

/// What counting needs to know of a frame.
struct Sighting {
    /// Its counter, below the modulus.
    std::uint64_t value;
    /// Its `restarts_with` field and the low 64 bits of its clock, or 0 where the format has none.
    std::uint64_t period;
    std::uint64_t time;
    /// Its number in the stream.
    std::uint64_t frame;
    FramePrint print;
};

/// The place after a frame: the counter value that should follow it, and that frame's period and time.
struct CounterCursor {
    std::uint64_t value = 0;
    std::uint64_t period = 0;
    std::uint64_t time = 0;
};

/// A source's frames from one restart of its counter to the next.
struct Acquisition {
    CounterCursor next;
    /// The positions of the frame that should come next, and of the first. See Holes.
    std::uint64_t position = 0;
    std::uint64_t start = 0;
};

/// The end of a second that cannot be judged until the length of a second is known.
struct SecondEnd {
    /// How many numbers the second had reached, and how many whole seconds were skipped after it.
    std::uint64_t end;
    std::uint64_t skipped;
    /// The counter and the stream's number of the frame that came next.
    std::uint64_t next_value;
    std::uint64_t next_frame;
};

/// All that is known of one source's counter, but for the prints of its frames. It holds no pointer.
struct CounterState {
    /// The prints of this many positions are kept, in a ring.
    static constexpr std::size_t prints = 2048;
    /// Marks a position that a garbled frame is taken to stand for.
    static constexpr FramePrint garbled_print = 1;
    /// A frame that does not fit waits for up to this many, itself included, before it is judged.
    static constexpr std::size_t lookahead = 32;

    struct Counts {
        std::uint64_t missing = 0;
        std::uint64_t repeated = 0;
        std::uint64_t reordered = 0;
        std::uint64_t resets = 0;
        /// Frames whose number was not believed.
        std::uint64_t strays = 0;
        /// Gaps between scans.
        std::uint64_t interruptions = 0;
        /// Frames that came late for a position before `mark`.
        std::uint64_t late_before_mark = 0;
    };

    Acquisition current;
    /// Whether a frame with the next number needs no judge: there has been a frame, and none is in doubt.
    bool is_calm = false;
    /// Whether the waiting frames came in no order at all.
    bool is_shuffled = false;
    /// Whether the frames before the next one were left out of a recording by a pause.
    bool follows_pause = false;
    /// The frames that are not judged yet, in the order in which they came.
    FixedList<Sighting, lookahead> waiting;
    FramePace pace;
    Counts counts;
    std::uint64_t mark = 0;

    /// The one before the last restart. Its position is 0 if there is none.
    Acquisition former;
    /// Frames with a garbled counter since the last good one. Each stands for one number of the next gap.
    std::uint64_t garbled = 0;
    /// The position of a frame that came far too early, or 0, and how many such frames lie from there on.
    std::uint64_t early = 0;
    std::uint64_t early_count = 0;

    /// The period before the current one, and how many positions lie between their starts; 0 for none.
    std::uint64_t period_before = 0;
    std::uint64_t period_before_span = 0;
    SecondLength second;
    FixedList<SecondEnd, 8> second_ends;

    Holes holes;
};

}  // namespace weir
