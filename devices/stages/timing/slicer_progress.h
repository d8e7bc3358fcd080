#pragma once

#include "devices/stages/timing/sent_log.h"

namespace weir::devices {

/// How far each slicer that feeds a builder has come. Slicers are told apart by their streams.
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

    /// From `time` on, the slicer counts as ended, and thus as past every event.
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
    /// How many running slicers have passed the key; or with `or_reached`, have at least reached it.
    std::size_t count_past(const SliceKey& key, bool or_reached) const;

    void save(Packer& state) const { state.put_list(slicers_); }
    void restore(Unpacker& state);

private:
    enum class State : std::uint8_t { running, ending, ended };

    struct Slicer {
        std::uint64_t stream = 0;
        /// Its newest slice. That need not be the highest, so that a wrong time does no lasting harm.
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
    /// When those that are ending have ended.
    Instant deadline_ = never;
};

}  // namespace weir::devices
