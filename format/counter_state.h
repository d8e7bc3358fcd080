#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "core/bytes.h"
#include "core/containers.h"
#include "core/source_counts.h"
#include "format/frame_pace.h"

namespace weir::format {

/// A fingerprint: a hash of a frame's header and of the first and last bytes of its payload. Two frames with
/// the same print are treated as the same frame.
using FramePrint = std::uint32_t;

class FramePrinter {
public:
    explicit FramePrinter(std::size_t header)
        : front_(std::clamp<std::size_t>(round_up(header + 8, sizeof(Block)), least_front, most_front)) {}

    [[gnu::always_inline]] FramePrint operator()(const std::byte* frame, std::size_t size) const {
        if (size < front_) [[unlikely]] {
            return of_short_frame(frame, size);
        }
        Block sum = load<Block>(frame) + load<Block>(frame + 16) + load<Block>(frame + 32) +
                    load<Block>(frame + size - sizeof(Block));
        if (front_ != least_front) [[unlikely]] {
            for (std::size_t at = least_front; at < front_; at += sizeof(Block)) {
                sum += load<Block>(frame + at);
            }
        }
        return finish(sum[0] + 3 * sum[1]);
    }

private:
    using Block = std::uint64_t __attribute__((vector_size(16)));

    static constexpr std::size_t least_front = 3 * sizeof(Block);
    static constexpr std::size_t most_front = 256;
    static constexpr std::uint64_t odd_constant = 0x9e3779b97f4a7c15U;

    static FramePrint finish(std::uint64_t sum) { return static_cast<FramePrint>(sum * odd_constant >> 32U); }

    [[gnu::noinline, gnu::pure]] static FramePrint of_short_frame(const std::byte* frame, std::size_t size) {
        std::uint64_t sum = size;
        std::size_t at = 0;
        for (; at + 8 <= size; at += 8) {
            sum = sum * odd_constant + load<std::uint64_t>(frame + at);
        }
        for (; at < size; ++at) {
            sum = sum * odd_constant + std::to_integer<std::uint64_t>(frame[at]);
        }
        return finish(sum);
    }

    /// How many bytes from the start of a frame go into its print.
    std::size_t front_;
};

/// The positions in a source's sequence at which no frame has arrived yet. A position counts frames,
/// including lost ones, and never wraps or restarts. Only the latest holes are remembered.
class Holes {
public:
    /// Adds `count` positions from `first` on, none of which is a hole yet.
    void add(std::uint64_t first, std::uint64_t count);
    bool has(std::uint64_t position) const { return find(position) != ranges_.size(); }
    /// `position` must be a hole.
    void fill(std::uint64_t position);

    /// For a position that is not a known hole. Returns true, and uses one up, if it may be a forgotten hole.
    bool fill_forgotten(std::uint64_t position);

private:
    struct Range {
        std::uint64_t first;
        std::uint64_t end;
    };

    /// The index of the range that holds the position, or the number of ranges.
    std::size_t find(std::uint64_t position) const;
    /// The index of the first range that starts after the position.
    std::size_t first_after(std::uint64_t position) const;
    void forget_oldest();

    /// The number of forgotten holes, and a position that is after all of them.
    std::uint64_t forgotten_ = 0;
    std::uint64_t forgotten_before_ = 0;
    /// In rising order.
    FixedList<Range, 256> ranges_;
};

/// A jump in one source's counter. This layout is stored.
struct Gap {
    /// The stream's number of the frame that showed the jump.
    std::uint64_t frame;
    /// The first counter value that was skipped.
    std::uint64_t sequence;
    /// How many frames were skipped. Some may still arrive late.
    std::uint64_t count;
    /// The source's position in SourceTracker::sources().
    std::uint32_t source;
    std::uint32_t reserved;
};
static_assert(sizeof(Gap) == 32);

/// The fields of a frame that counting needs.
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

/// The point just after a frame: the next expected counter value, and that frame's period and time.
struct CounterCursor {
    std::uint64_t value = 0;
    std::uint64_t period = 0;
    std::uint64_t time = 0;
};

/// A source's frames from one restart of its counter to the next.
struct Acquisition {
    CounterCursor next;
    /// The positions of the next expected frame and of the first frame. See Holes.
    std::uint64_t position = 0;
    std::uint64_t start = 0;
};

/// The end of a second that cannot be judged until the length of a second is known.
struct SecondEnd {
    /// How many numbers the second had reached, and how many whole seconds were skipped after it.
    std::uint64_t end;
    std::uint64_t skipped;
    /// The counter value and stream number of the following frame.
    std::uint64_t next_value;
    std::uint64_t next_frame;
};

/// Everything known about one source's counter, except the prints of its frames. It holds no pointer.
struct CounterState {
    /// The prints of this many positions are kept, in a ring.
    static constexpr std::size_t prints = 2048;
    /// The print stored at a position that a garbled frame is assumed to fill.
    static constexpr FramePrint garbled_print = 1;
    /// An unexpected frame is judged at the latest when this many frames are waiting, itself included.
    static constexpr std::size_t lookahead = 32;

    struct Counts {
        std::uint64_t missing = 0;
        std::uint64_t repeated = 0;
        std::uint64_t reordered = 0;
        std::uint64_t resets = 0;
        /// Frames whose counter value was rejected as wrong.
        std::uint64_t strays = 0;
        /// Gaps between scans.
        std::uint64_t interruptions = 0;
        /// Frames that arrived late for a position before `mark`, which is the position at the last settle().
        std::uint64_t late_before_mark = 0;
    };

    Acquisition current;
    /// Whether an in-order frame can bypass the judge: a frame has been seen, and none is in doubt.
    bool is_calm = false;
    /// Whether the waiting frames arrived in random order.
    bool is_shuffled = false;
    /// Whether a pause left the frames before the next one out of a recording.
    bool follows_pause = false;
    /// The frames that are not judged yet, in the order in which they came.
    FixedList<Sighting, lookahead> waiting;
    FramePace pace;
    Counts counts;
    std::uint64_t mark = 0;

    /// The acquisition before the last restart. Its position is 0 if there is none.
    Acquisition former;
    /// Frames with a garbled counter since the last good one. Each fills one number of the next gap.
    std::uint64_t garbled = 0;
    /// The position of a frame that came far too early, or 0, and how many such frames lie from there on.
    std::uint64_t early = 0;
    std::uint64_t early_count = 0;

    /// The previous period, and the number of positions from its start to the current one's. 0 if none.
    std::uint64_t period_before = 0;
    std::uint64_t period_before_span = 0;
    SecondLength second;
    FixedList<SecondEnd, 8> second_ends;

    Holes holes;
};

/// The state of the test whether several IP addresses share one counter, or each have their own.
struct SenderTrial {
    enum class Stage : std::uint32_t { one_address, open, shared, split };

    Stage stage = Stage::one_address;
    /// The address of the latest frame.
    IpAddress sender;
    /// How often the address has changed, and how many frames have come since the last new one.
    std::uint64_t changes = 0;
    std::uint64_t frames = 0;
};

/// Everything known about one source. It holds no pointer, so that a readout can commit it.
struct SourceState {
    SourceCounts counts;
    CounterState counter;
    /// Which of the tracker's rings has the prints of its frames.
    std::uint32_t ring = 0;
    /// See SourceProgress::last_prints.
    std::array<FramePrint, 16> last_prints{};
    /// What was missing at the last SourceTracker::settle(), and how much of `missing` is in
    /// `missing_for_good`.
    std::uint64_t missing_at_mark = 0;
    std::uint64_t missing_settled = 0;
    /// Used only in the first source.
    SenderTrial trial;
};

/// The part of a SourceState that a frame in order needs. Thousands of these fit the processor's cache, and
/// whole states do not, so only this part is updated and committed while a source's frames are in order.
struct SourceProgress {
    explicit SourceProgress(const SourceState& source);
    void copy_to(SourceCounts& counts) const;
    void copy_to(SourceState& source) const;

    /// Copy `last_prints` to and from the source's ring.
    void write_prints(FramePrint* prints) const;
    void read_prints(const FramePrint* prints);

    std::uint64_t frames;
    ByteCount bytes;
    std::uint64_t last_sequence;
    WallTime last_arrival;
    CounterCursor next;
    std::uint64_t position;
    FramePace pace;
    std::uint32_t ring;
    bool has_sequence;
    bool is_calm;
    /// Whether seconds wait to be judged. Even a frame in order may then change what is missing.
    bool has_second_ends;
    /// The latest prints, each at its position modulo 16. They go to the ring 16 at a time. A successor needs
    /// them too, since the ring is not committed and a dying readout may have overwritten them there.
    decltype(SourceState::last_prints) last_prints;
};

}  // namespace weir::format
