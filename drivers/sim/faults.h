#pragma once

#include <array>
#include <vector>

#include "drivers/sim/splitter.h"

namespace weir::drivers::sim {

/// The `faults` key: which faults befall the frame at each position. It depends on nothing else.
class FaultPlan {
public:
    enum Fault : std::uint8_t { drop, repeat, swap, corrupt, truncate, stall, disconnect, kinds };

    static Option option();

    /// `seed` holds where the map has none. Throws UsageError with the place.
    FaultPlan(const Value& faults, std::uint64_t seed);

    bool empty() const { return empty_; }
    bool hits(Fault fault, std::uint64_t position) const;
    Duration duration(Fault fault) const { return rules_[fault].duration; }
    /// A word that looks random, of its own for each fault and position.
    std::uint64_t draw(Fault fault, std::uint64_t position) const;

private:
    struct Rule {
        /// Sorted.
        std::vector<std::uint64_t> at;
        double probability = 0;
        Duration duration = 100ms;
    };

    std::array<Rule, kinds> rules_;
    std::uint64_t seed_;
    bool empty_ = true;
};

/// Delivers steps with the plan's faults, and counts those that took effect.
class Injector {
public:
    struct State {
        /// Of the next frame.
        std::uint64_t position = 0;
        std::array<std::uint64_t, FaultPlan::kinds> injected{};
        /// The next frame has had its pause.
        bool paused = false;
        /// The last piece was bytes of a stream.
        bool in_stream = false;
    };

    struct Pause {
        Duration time{};
        bool disconnected = false;
    };

    /// With an empty plan it passes everything on as it is. Otherwise it takes Splitter::Mode::frames.
    Injector(FaultPlan plan, const readout::BoardContext& context, const State& from);

    /// Starts the stall and the disconnect that come before `step`. Asked again, it says there are none.
    Pause pause_before(const Step& step);
    void deliver(const Step& step);
    /// No frame follows, so one that waits to be swapped goes as it is.
    void finish();

    /// While a frame waits to be swapped, state() is not enough to go on from.
    bool holds_frame() const { return held_.has_value(); }
    const State& state() const { return state_; }
    /// Brings the report's counters up to date.
    void publish() const;

private:
    struct HeldFrame {
        std::uint64_t position;
        WallTime arrival;
    };

    void pass(const readout::Piece& piece);
    /// Delivers a frame, corrupt or twice if the plan says so. Returns false when no more frames are wanted.
    bool send(const readout::Piece& frame, std::uint64_t position);
    bool send_held();
    bool make_corrupt(ByteView frame, std::uint64_t position);

    FaultPlan plan_;
    readout::Intake& intake_;
    format::Framer framer_;
    std::size_t header_;
    bool needs_context_;
    State state_;
    std::vector<Counter*> counters_;

    std::optional<HeldFrame> held_;
    std::vector<std::byte> held_bytes_;
    std::vector<std::byte> corrupt_bytes_;
};

}  // namespace weir::drivers::sim
