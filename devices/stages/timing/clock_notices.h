#pragma once

#include "devices/stages/timing/epochs.h"
#include "runtime/holding_stage.h"

namespace weir::devices {

/// Counts what the sources' clocks do, and reports it in the log and the events. It reports the first few of
/// each kind and then ever fewer, so that a broken clock cannot flood the log.
class ClockNotices {
public:
    explicit ClockNotices(runtime::HoldingHost& host);

    /// The counter of the loss `split_clocks`. Call tell_splits() after it may have changed.
    std::uint64_t& splits() { return splits_; }
    void tell_splits();

    void new_epoch(const runtime::HeldFrame& frame, Moment left, Moment entered, Epoch epoch);
    /// `distance` is from the time that the frame's source had reached.
    void wild(const runtime::HeldFrame& frame, Moment distance);
    /// The frames of the source before this one were `distance` away from it.
    void wrong_start(const runtime::HeldFrame& frame, Moment distance);
    /// `stream` and `reference` are stream indices, as in HeldFrame::stream.
    void skew(std::uint16_t stream, std::uint16_t reference, Moment ahead);
    /// A slicer began `wraps` wraps of the clock after the other slicers of a builder.
    void other_wrap(std::uint16_t stream, std::int64_t wraps);
    /// Counts such a slicer as a split. Either it feeds several builders, or its slices have other bounds.
    void split_by_wrap(std::uint16_t stream, bool is_shared);

    void save(Packer& state) const { state.put(told_splits_); }
    void restore(Unpacker& state) { told_splits_ = state.get<std::uint64_t>(); }

private:
    std::string name_of(std::uint16_t stream) const;
    std::string source_name(const runtime::HeldFrame& frame) const;

    runtime::HoldingHost& host_;
    std::uint64_t& epochs_;
    std::uint64_t& wild_;
    std::uint64_t& splits_;
    std::uint64_t told_splits_ = 0;
};

/// Whether the `count`th occurrence of something deserves a line: the first four do, and then powers of two.
constexpr bool is_worth_telling(std::uint64_t count) {
    return count <= 4 || (count & (count - 1)) == 0;
}

}  // namespace weir::devices
