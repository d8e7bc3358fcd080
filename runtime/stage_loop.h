#pragma once

#include "runtime/consumer_loop.h"
#include "runtime/held_keys.h"
#include "runtime/poison_guard.h"
#include "runtime/rewriter.h"

namespace weir::runtime {

/// Feeds a Stage, and forwards what it keeps. An input ticket completes only when all that was forwarded from
/// it has. At the end of a branch, it counts the distinct keys instead.
class StageLoop final : public ConsumerLoop, private transport::BatchListener {
public:
    explicit StageLoop(ProcessContext& process);

private:
    bool work(Instant time) override;
    bool finished(Instant time) override;
    void announce(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    transport::Outputs* outputs() override { return &outputs_; }
    bool ready() const override { return outputs_.ready() && (!rewriter_ || rewriter_->ready()); }
    void take(const transport::Inputs::Delivery& delivery) override;
    void retire(const transport::Origin& origin) override;
    void batch_done(const transport::Receipt& receipt, std::span<const Outcome> outcomes) override;

    void process(transport::PendingId id, const transport::Inputs::Delivery& delivery,
                 const transport::Batch& batch);
    /// Returns how many frames the verdict keeps.
    std::uint32_t forward(transport::PendingId id, const transport::Batch& batch);
    void forward_note(transport::PendingId id, const transport::Batch& note);
    /// Calls the stage for the idle periods that have passed by `time`.
    void run_timer(Instant time, int most_calls);

    DeviceContext context_;
    std::unique_ptr<Stage> stage_;
    PoisonGuard guard_;
    Verdict verdict_;
    transport::Outputs outputs_;
    std::optional<Rewriter> rewriter_;
    CommittedKeys held_;
    Duration idle_period_;
    /// The clock that idle periods go by. A deterministic replay uses the recorded times of arrival.
    enum class IdleClock { none, real, recorded } idle_clock_;
    Instant idle_due_ = never;
    bool had_frames_ = false;
    bool stage_finished_ = false;
};

}  // namespace weir::runtime
