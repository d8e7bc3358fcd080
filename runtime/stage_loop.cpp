#include "runtime/stage_loop.h"

#include "core/error.h"

namespace weir::runtime {
namespace {

/// A long silence in a recording stands for no more calls of the timer than this.
constexpr int most_idle_calls = 1000;

}  // namespace

StageLoop::StageLoop(ProcessContext& process)
    : ConsumerLoop(process),
      context_(context()),
      stage_(process.type.make_stage(context_)),
      guard_(process),
      outputs_(links_, *this),
      held_(process.memory),
      idle_period_(stage_->idle_period()),
      idle_clock_(idle_period_ == 0ns     ? IdleClock::none
                  : process.deterministic ? IdleClock::recorded
                                          : IdleClock::real) {
    page_.held.set(held_.count());
    if (process.product.kind != Product::Kind::same && !outputs_.empty()) {
        rewriter_.emplace(process, outputs_);
    }
}

bool StageLoop::work(Instant time) {
    if (orphaned()) {
        outputs_.give_up_absent();
    }
    const bool took = take_burst();
    if (took && outputs_.empty()) {
        // No completion has been shown yet: that is the flush below.
        held_.commit();
        page_.held.set(held_.count());
    }
    if (idle_clock_ == IdleClock::real) {
        run_timer(time, 1);
    }
    bool moved = rewriter_ && rewriter_->poll();
    moved |= outputs_.poll();
    inputs_.flush();
    return took || moved;
}

void StageLoop::run_timer(Instant time, int most_calls) {
    if (std::exchange(had_frames_, false) || idle_due_ == never) {
        idle_due_ = time + idle_period_;
    }
    for (int calls = most_calls; idle_due_ <= time; --calls) {
        stage_->idle(idle_due_);
        idle_due_ = (calls > 1 ? idle_due_ : time) + idle_period_;
    }
}

void StageLoop::take(const transport::Inputs::Delivery& delivery) {
    const transport::Batch batch = delivery.received.batch();
    if (batch.is_packed() && !process_.type.takes_packed) {
        throw Error("another node sends compressed frames, which this stage cannot read");
    }
    const bool timed = idle_clock_ == IdleClock::recorded && (batch.is_tick() || !batch.is_note());
    if (timed) {
        run_timer(delivery.time, most_idle_calls);
    }
    const std::shared_ptr<transport::Origin>& origin = *delivery.received.origin;
    // Death from here until the pending batch is done: the input ticket is still open, so its sender sends it
    // again.
    const transport::PendingId id =
        outputs_.pending().open(rewriter_ ? rewriter_->origin_for(*origin) : origin, delivery.receipt);
    if (batch.is_note()) {
        outputs_.pending().add(id, {0, delivery.edge, Fate::delivered});
        forward_note(id, batch);
    } else {
        process(id, delivery, batch);
        had_frames_ = true;
    }
    outputs_.pending().release(id);
    if (timed) {
        run_timer(delivery.time, most_idle_calls);
    }
}

void StageLoop::process(transport::PendingId id, const transport::Inputs::Delivery& delivery,
                        const transport::Batch& batch) {
    std::uint32_t kept = 0;
    std::uint32_t corrupt = 0;
    const std::uint32_t dead = guard_.run(batch, [&](const transport::Batch& part) {
        verdict_.clear(rewriter_ ? rewriter_->room() : ByteSpan());
        stage_->process(part, verdict_);
        kept += forward(id, part);
        corrupt += verdict_.corrupt();
    });
    if (kept == 0 && links_.deterministic) {
        forward_note(id, batch.tick());
    }
    const auto note = [&](std::uint32_t count, Fate fate) {
        if (count != 0) {
            outputs_.pending().add(id, {count, delivery.edge, fate});
        }
    };
    note(kept, outputs_.empty() ? Fate::delivered : Fate::forwarded);
    note(batch.size() - kept - dead, Fate::filtered);
    note(dead, Fate::dead_lettered);
    note(corrupt, Fate::corrupt);
}

std::uint32_t StageLoop::forward(transport::PendingId id, const transport::Batch& batch) {
    std::uint32_t kept = 0;
    std::uint64_t next = 0;
    for (const Verdict::Run& run : verdict_.kept()) {
        if (run.index < next || std::uint64_t{run.index} + run.count > batch.size()) {
            throw Error("the stage kept frames out of order, or frames that are not in its batch");
        }
        next = run.index + run.count;
        kept += run.count;
    }
    if (!verdict_.replaced().empty() && process_.product.kind != Product::Kind::rewritten) {
        throw Error("the stage replaced a frame, but has not declared that it changes frames");
    }
    if (rewriter_) {
        rewriter_->send(id, batch, verdict_);
        return kept;
    }
    for (const Verdict::Run& run : verdict_.kept()) {
        if (outputs_.empty()) {
            held_.add(batch.slice(run.index, run.count));
        } else {
            outputs_.send(id, batch.slice(run.index, run.count));
        }
    }
    return kept;
}

void StageLoop::forward_note(transport::PendingId id, const transport::Batch& note) {
    if (rewriter_) {
        rewriter_->send_note(id, note);
    } else {
        outputs_.send(id, note);
    }
}

void StageLoop::retire(const transport::Origin& origin) {
    if (rewriter_) {
        rewriter_->retire(origin);
    } else {
        outputs_.retire(origin);
    }
}

void StageLoop::batch_done(const transport::Receipt& receipt, std::span<const Outcome> outcomes) {
    if (rewriter_) {
        rewriter_->batch_done(receipt);
    }
    inputs_.complete(receipt, outcomes);
    page_.progress.add(receipt.count);
}

bool StageLoop::finished(Instant time) {
    if (inputs_over() && !std::exchange(stage_finished_, true)) {
        idle_clock_ = IdleClock::none;
        stage_->finish();
    }
    return inputs_over() && outputs_.finish(time);
}

void StageLoop::announce(Instant time) {
    ConsumerLoop::announce(time);
    if (started()) {
        transport::LinkState state = upstream();
        state.draining &= !rewriter_ || rewriter_->all_sent();
        state.starved |= rewriter_ && rewriter_->half_full();
        state.stalled |= rewriter_ && !rewriter_->ready();
        outputs_.announce(state, time);
    }
}

Instant StageLoop::prepare_to_sleep(Instant time) {
    return std::min(ConsumerLoop::prepare_to_sleep(time), idle_clock_ == IdleClock::real ? idle_due_ : never);
}

}  // namespace weir::runtime
