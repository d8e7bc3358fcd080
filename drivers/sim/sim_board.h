#pragma once

#include "drivers/sim/faults.h"
#include "drivers/sim/pacer.h"

namespace weir::drivers::sim {

/// The least that the driver asks for as BoardNeeds::room.
inline constexpr ByteCount least_room = 64 * kib;

/// What the board keeps in a DriverCursor.
struct Progress {
    static Progress from(const std::optional<runtime::DriverCursor>& mark) {
        return mark ? load<Progress>(mark->data()) : Progress();
    }

    Splitter::Position splitter;
    Injector::State faults;
};
static_assert(sizeof(Progress) <= sizeof(runtime::DriverCursor));

/// Plays a feed into the intake: poured in bursts where it can, and frame by frame for a pace or faults.
class SimBoard final : public readout::Board {
public:
    /// `feed` stands where `context.resume` says.
    SimBoard(const readout::BoardContext& context, std::unique_ptr<Feed> feed, Pace pace, FaultPlan faults);

    Poll poll() override;
    Instant deadline() const override { return deadline_; }
    void stop() override { stopped_ = true; }
    void resume(Duration paused) override;

private:
    Poll pour();
    Poll play();
    /// Makes the splitter's next step the pending one, if it has one.
    void fetch();
    void mark();

    readout::Intake& intake_;
    SharedText& trouble_;
    std::unique_ptr<Feed> feed_;
    bool pours_;
    Splitter splitter_;
    Injector injector_;
    Pacer pacer_;

    /// The step that is not yet due, and the splitter's position before it.
    std::optional<Step> pending_;
    Splitter::Position before_pending_;
    Instant due_;
    Instant deadline_ = never;

    bool started_ = false;
    bool stopped_ = false;
    bool disconnected_ = false;
};

}  // namespace weir::drivers::sim
