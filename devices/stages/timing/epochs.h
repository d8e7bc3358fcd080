#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/checkpoint.h"
#include "devices/stages/timing/time_axis.h"

namespace weir::devices {

/// An epoch is a period in which some sources share a clock that runs without a break. Times can be compared
/// only within one epoch. A stage numbers its epochs from 0, in the order in which it finds them.
using Epoch = std::int32_t;

/// The epoch of a frame whose time is wild.
inline constexpr Epoch no_epoch = -1;

/// Describes a source whose clock has restarted or jumped.
struct ClockBreak {
    Epoch from = 0;
    /// Its last time before the break, and its first time after it.
    Moment left = 0;
    Moment entered = 0;
    /// When that first frame arrived, and how long after the one before.
    Moment arrival = 0;
    Moment gap = 0;
    /// The usual time from one of its frames to the next.
    Moment stride = 0;
    /// See TimeAxis::period().
    Moment period = 0;
    /// The source may join an epoch above `highest`, which it has never been in, or return to `previous`.
    Epoch highest = 0;
    Epoch previous = no_epoch;
    Moment previous_left = 0;
};

/// The epochs of one stage. The table decides which sources have restarted together.
///
/// Each epoch has an offset that converts its times to elapsed time, which runs on through every break. A
/// break bounds the new clock's offset: the new clock began after the source's last frame, and before its
/// next frame was due or arrived. Sources whose bounds overlap share a clock. This rule needs no
/// communication between nodes. It also works for files, whose arrival times mean nothing.
class EpochTable {
public:
    struct Entry {
        Epoch id = 0;
        /// The epoch to which a source has moved from this one, if any.
        Epoch successor = no_epoch;
        /// The estimate of the offset, and how far the true one may lie below and above it.
        Moment offset = 0;
        Moment below = 0;
        Moment above = 0;
        /// An offset for sorting. It puts the epoch after all frames of the sources that may still join it.
        Moment order = 0;
        Moment first = 0;
        Moment first_arrival = 0;
        Moment latest = 0;
        Moment latest_arrival = 0;
        /// The most that a time has been ahead of its arrival.
        Moment lead = 0;
        /// A source that passes this time in this epoch has not restarted with the one that left.
        Moment follow_by = moment_limit;
        /// The same limit for the end of the run, without the allowance for uncertainty.
        Moment follow_by_end = moment_limit;
        /// Whether `latest` comes from data, and not only from a trigger channel.
        bool has_data = false;

        /// Whether its clock has kept pace with the arrivals, as a live board's does.
        bool is_paced() const;
    };

    /// `splits` counts how often sources that had shared an epoch went on in different ones. `resolution` is
    /// the width of a slice, or 0.
    EpochTable(std::uint64_t& splits, Moment resolution)
        : splits_(splits), resolution_(bounded(resolution)) {}

    /// For a new source: the epoch whose clock is nearest to `moment`. The first call creates an epoch.
    const Entry& nearest(Moment moment, Moment arrival, Moment period);

    /// Records a trusted time. Only data advances the epoch's clock, and a trigger channel does not.
    void advance(Epoch epoch, Moment moment, Moment arrival, bool is_data);
    /// Replaces the epoch's latest time, which was wrong, with `moment`.
    void retreat(Epoch epoch, Moment moment, Moment arrival);

    /// The epoch that the source's new clock agrees with, if there is one.
    std::optional<Epoch> match(const ClockBreak& broken) const;
    /// Moves the source to the epoch that match() finds, or else to a new one.
    Epoch enter(const ClockBreak& broken);
    /// The run has ended, with a source of this epoch at `moment`.
    void note_end(Epoch epoch, Moment moment);
    /// What the clock of `epoch` should show at the source's first frame after the break.
    Moment expected(Epoch epoch, const ClockBreak& broken) const;

    /// Only the most recent epochs are remembered. For any other, this returns the oldest remembered one.
    const Entry& at(Epoch epoch) const { return entries_[position_of(epoch)]; }
    std::span<const Entry> all() const { return entries_; }
    /// The number of epochs so far.
    Epoch count() const { return saved_.count; }
    /// The latest time of any data, in elapsed time. It is -moment_limit until there is data.
    Moment newest() const { return saved_.newest; }

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    struct Saved {
        Epoch count = 0;
        Moment newest = -moment_limit;
    };

    std::size_t position_of(Epoch epoch) const;
    /// The entry that a new epoch would have.
    Entry after(const ClockBreak& broken) const;
    Entry& insert(const Entry& entry);
    void note_split(Entry& entry);

    std::uint64_t& splits_;
    Moment resolution_;
    /// Sorted by id.
    std::vector<Entry> entries_;
    Saved saved_;
};

}  // namespace weir::devices
