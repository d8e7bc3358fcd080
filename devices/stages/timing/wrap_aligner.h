#pragma once

#include <algorithm>
#include <cmath>
#include <set>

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
    void add(const runtime::HeldFrame& frame, const SliceMark& mark) {
        slicers_.resize(std::max<std::size_t>(slicers_.size(), frame.stream + 1U));
        Slicer& slicer = slicers_[frame.stream];
        if (slicer.epoch == no_epoch && mark.epoch != no_epoch) {
            slicer = {.id = host_.stream_of(frame).info.id,
                      .shift = find_shift(frame, mark),
                      .next = frame.number,
                      .shifted_epoch = mark.epoch};
        }
        // Senders choose among several builders by the unshifted index, so a slice's partners may go
        // elsewhere.
        const Shift shift = shift_of(frame, mark);
        const bool is_shared = shift.slices != 0 && frame.number > slicer.next;
        if ((is_shared || !shift.is_exact) && !std::exchange(slicer.is_split, true)) {
            notices_.split_by_wrap(frame.stream, is_shared);
        }
        slicer.next = std::max(slicer.next, frame.number + 1);

        const Sample sample{plus(mark.start, shift.slices * mark.width), static_cast<Moment>(frame.arrival)};
        if (mark.epoch > slicer.epoch) {
            slicer.epoch = mark.epoch;
            slicer.first = slicer.latest = sample;
        } else if (mark.epoch == slicer.epoch && sample.start >= slicer.latest.start) {
            slicer.latest = sample;
        }
    }

    /// The slicer's run has ended.
    void end(std::uint64_t stream_id) {
        for (Slicer& slicer : slicers_) {
            slicer.has_ended |= slicer.id == stream_id;
        }
    }

    /// What to add to the index of a slice.
    Shift shift_of(const runtime::HeldFrame& frame, const SliceMark& mark) const {
        const Slicer& slicer = slicers_[frame.stream];
        return mark.epoch == slicer.shifted_epoch ? slicer.shift : Shift{};
    }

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

    /// The periods of the clocks of the readouts behind a slicer. See TimeAxis::period().
    static std::set<Moment> clock_periods(const format::Format& slices) {
        std::set<Moment> periods;
        for (const Value& readout : slices.description()["slice"]["readouts"].items()) {
            periods.insert(TimeAxis(format::Format::parse(readout["format"]).time(), {}).period());
        }
        return periods;
    }

    /// The slicer with which a new one is aligned, or null. A sender's next run ignores those that have
    /// ended.
    const Slicer* find_reference(const runtime::HeldFrame& frame) const {
        const transport::StreamInfo& own = host_.stream_of(frame).info;
        const Slicer* running = nullptr;
        const Slicer* ended = nullptr;
        bool is_next_run = false;
        for (std::size_t index = 0; index < slicers_.size(); ++index) {
            if (const Slicer& slicer = slicers_[index]; slicer.epoch != no_epoch) {
                const auto& info = host_.stream_of({.stream = static_cast<std::uint16_t>(index)}).info;
                is_next_run |= info.node == own.node && info.device == own.device &&
                               slicer.latest.arrival < static_cast<Moment>(frame.arrival);
                (slicer.has_ended ? ended : running) = &slicer;
            }
        }
        return running != nullptr || is_next_run ? running : ended;
    }

    Shift find_shift(const runtime::HeldFrame& frame, const SliceMark& mark) const {
        const Slicer* other = find_reference(frame);
        const std::set<Moment> periods = clock_periods(host_.stream_of(frame).format);
        const auto period = periods.upper_bound(0);
        if (other == nullptr || period == periods.end()) {
            return {};
        }
        // Arrivals mean nothing where the clock does not keep pace with them, as in files. Those start
        // together.
        const auto arrival = static_cast<Moment>(frame.arrival);
        const Moment width = bounded(mark.width);
        const Moment passed = minus(other->latest.arrival, other->first.arrival);
        const bool is_paced =
            std::abs(minus(minus(other->latest.start, other->first.start), passed)) <= passed / 4 + width;
        if (other->epoch != mark.epoch && (!is_paced || arrival < other->first.arrival)) {
            return {};
        }
        const Moment expected =
            is_paced ? plus(other->latest.start, minus(arrival, other->latest.arrival)) : other->first.start;
        const Moment behind = minus(expected, mark.start);
        const Moment span =
            std::llround(static_cast<double>(behind) / static_cast<double>(*period)) * *period;
        // A greater remainder means that the two boards do not share a clock, which SkewWatch reports.
        if (span == 0 || std::abs(behind - span) > span_of(1s) + 2 * width) {
            return {};
        }
        notices_.other_wrap(frame.stream, span / *period);
        return {span / mark.width + span % mark.width / (mark.width / 2 + 1),
                span % mark.width == 0 && periods.size() == 1};
    }

    const runtime::HoldingHost& host_;
    ClockNotices& notices_;
    /// By HeldFrame::stream.
    std::vector<Slicer> slicers_;
};

}  // namespace weir::devices
