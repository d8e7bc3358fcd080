#pragma once

#include "devices/stages/timing/sent_log.h"

namespace weir::devices {

/// The progress of each slicer that feeds a builder. A slicer is identified by its stream.
class SlicerProgress {
public:
    /// How a slice relates to the earlier ones of its slicer.
    struct Turn {
        /// It is the highest so far, and the slicer's clocks have never broken.
        bool in_turn = false;
        /// It was sent after one that is at least as high.
        bool steps_back = false;
    };

    Turn advance(std::uint64_t stream, std::uint64_t number, const SliceKey& key);

    /// From `time` on, the slicer counts as ended, and so as having passed every event.
    void end(std::uint64_t stream, Instant time);
    /// Returns whether a slicer has ended.
    bool step(Instant time);
    Instant deadline() const { return deadline_; }

    bool is_running(std::uint64_t stream) const;
    std::size_t running() const { return slicers_.size() - ended_; }
    /// How many of `wanted` slicers have ended. One that has begun a new run counts as running instead.
    std::size_t ended(std::size_t wanted) const {
        return std::min(ended_, wanted - std::min(wanted, running()));
    }
    /// How many running slicers have passed the key. With `or_reached`, reaching it is enough.
    std::size_t count_past(const SliceKey& key, bool or_reached) const;

    void save(Packer& state) const { state.put_list(slicers_); }
    void restore(Unpacker& state);

private:
    enum class State : std::uint8_t { running, ending, ended };

    struct Slicer {
        std::uint64_t stream = 0;
        /// Its most recent slice. Unlike the highest, this recovers from a wrong time.
        std::uint64_t number = 0;
        SliceKey newest;
        SliceKey highest;
        /// Its newest slice of another epoch, and how many slices it has given since, up to a few.
        SliceKey other;
        std::uint8_t since_other = 0;
        State state = State::running;
    };

    Slicer& slicer_of(std::uint64_t stream);

    /// Sorted by stream.
    std::vector<Slicer> slicers_;
    std::size_t ended_ = 0;
    /// When the slicers that are ending will count as ended.
    Instant deadline_ = never;
};

}  // namespace weir::devices
