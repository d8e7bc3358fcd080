#pragma once

#include "devices/stages/timing/clock_notices.h"
#include "devices/stages/timing/slice_frame.h"

namespace weir::devices {

/// Gives the slicers that feed a builder one count of their clock's wraps.
///
/// Each slicer counts wraps from its own first frame, so two that start in different wraps give one time
/// different indices. The arrival of a slicer's first slice shows which wrap the others had reached by then.
/// The slicer's indices are shifted by the difference. Its later epochs begin in wrap 0, and need no shift.
class WrapAligner {
public:
    struct Shift {
        std::int64_t slices = 0;
        /// Whether the wraps make a whole number of slices. If not, `slices` is the nearest number.
        bool is_exact = true;
    };

    WrapAligner(const runtime::HoldingHost& host, ClockNotices& notices) : host_(host), notices_(notices) {}

    /// Call it once for each slice, before shift_of().
    void add(const runtime::HeldFrame& frame, const SliceMark& mark);
    /// The slicer's run has ended.
    void end(std::uint64_t stream_id);
    /// What to add to the index of a slice.
    Shift shift_of(const runtime::HeldFrame& frame, const SliceMark& mark) const;

    void save(Packer& state) const { state.put_list(slicers_); }
    void restore(Unpacker& state) { slicers_ = state.get_list<Slicer>(); }

private:
    /// The shifted start of a slice, and its arrival.
    struct Sample {
        Moment start = 0;
        Moment arrival = 0;
    };

    struct Slicer {
        /// The id of its stream.
        std::uint64_t id = 0;
        Shift shift;
        /// The number that its next slice has, unless other builders get some.
        std::uint64_t next = 0;
        /// The first and the latest slice of `epoch`, which is its highest.
        Sample first;
        Sample latest;
        Epoch epoch = no_epoch;
        Epoch shifted_epoch = no_epoch;
        bool has_ended = false;
        bool is_split = false;
    };

    /// The slicer with which a new one is aligned, or null. A sender's next run ignores those that have
    /// ended.
    const Slicer* find_reference(const runtime::HeldFrame& frame) const;
    Shift find_shift(const runtime::HeldFrame& frame, const SliceMark& mark) const;

    const runtime::HoldingHost& host_;
    ClockNotices& notices_;
    /// By HeldFrame::stream.
    std::vector<Slicer> slicers_;
};

}  // namespace weir::devices
