#include <unistd.h>

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "recording/paths.h"
#include "recording/recording_file.h"
#include "runtime/consumer_loop.h"
#include "runtime/held_keys.h"
#include "runtime/hit_counter.h"
#include "runtime/process_context.h"
#include "runtime/rewriter.h"

namespace weir::runtime {
namespace {

bool overlaps(const Suspect& suspect, const transport::Batch& batch) {
    return suspect.stream == batch.stream().id && suspect.first < batch.first() + batch.size() &&
           batch.first() < suspect.first + suspect.count;
}

/// Runs a stage's code so that a frame which kills it can be found. It marks in the counter page what the
/// stage is looking at, shows it suspect frames one at a time, and writes condemned ones to dead-letter files
/// instead.
class PoisonGuard {
public:
    explicit PoisonGuard(const ProcessContext& process) : process_(process) {}

    /// Calls `process(const Batch&)` on the batch or on its frames, and returns how many were dead-lettered.
    template <class Process>
    std::uint32_t run(const transport::Batch& batch, Process process) {
        if (process_.suspects.empty() || !is_suspect(batch)) {
            run_marked(batch, process);
            return 0;
        }
        std::uint32_t dead = 0;
        for (std::uint32_t index = 0; index < batch.size(); ++index) {
            const transport::Batch frame = batch.slice(index, 1);
            if (is_condemned(frame)) {
                write_dead_letter(frame);
                ++dead;
            } else {
                run_marked(frame, process);
            }
            process_.page.heartbeat.add();
        }
        return dead;
    }

private:
    template <class Process>
    void run_marked(const transport::Batch& batch, Process& process) {
        CounterPage& page = process_.page;
        page.busy_stream.set(batch.stream().id);
        page.busy_first.set(batch.first());
        // A packed batch cannot be taken apart, and no stage that gets one reads it.
        page.busy_count.set(batch.is_packed() ? 0 : batch.size());
        // A crash, an exception or a hang in here counts against the marked frames.
        std::atomic_signal_fence(std::memory_order_seq_cst);
        process(batch);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        page.busy_count.set(0);
    }

    bool is_suspect(const transport::Batch& batch) const {
        return !batch.is_packed() && std::ranges::any_of(process_.suspects, [&](const Suspect& suspect) {
            return overlaps(suspect, batch);
        });
    }

    bool is_condemned(const transport::Batch& frame) const {
        return std::ranges::any_of(process_.suspects, [&](const Suspect& suspect) {
            return suspect.condemned && overlaps(suspect, frame);
        });
    }

    void write_dead_letter(const transport::Batch& frame) const {
        // Named by the frame's key. Death after the write: the frame comes again, and its file is found.
        const std::string path =
            fmt::format("{}/{}-{}-{:016x}-{:012}{}", process_.dead_letter_directory, process_.node,
                        process_.name(), frame.stream().id, frame.first(), recording::recording_suffix);
        if (::access(path.c_str(), F_OK) == 0) {
            return;
        }
        recording::make_directories(process_.dead_letter_directory);
        // Death during the write leaves this behind.
        ::unlink((path + std::string(recording::open_suffix)).c_str());
        recording::write_recording(path,
                                   {process_.node, process_.name(), process_.run, process_.configuration},
                                   std::span(&frame, 1));
        log_warning("frame {} of '{}' is dead-lettered in {}", frame.first(), frame.stream().device, path);
    }

    const ProcessContext& process_;
};

/// A long silence in a recording stands for no more calls of the timer than this.
constexpr int most_idle_calls = 1000;

/// Feeds a Stage, and forwards what it keeps. An input ticket completes only when all that was forwarded from
/// it has. At the end of a branch, it counts the distinct keys instead.
class StageLoop final : public ConsumerLoop, private transport::BatchListener {
public:
    explicit StageLoop(ProcessContext& process)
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

private:
    bool work(Instant time) override {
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

    bool finished(Instant time) override {
        if (inputs_over() && !std::exchange(stage_finished_, true)) {
            idle_clock_ = IdleClock::none;
            stage_->finish();
        }
        return inputs_over() && outputs_.finish(time);
    }

    void announce(Instant time) override {
        ConsumerLoop::announce(time);
        if (started()) {
            transport::LinkState state = upstream();
            state.draining &= !rewriter_ || rewriter_->all_sent();
            state.starved |= rewriter_ && rewriter_->half_full();
            state.stalled |= rewriter_ && !rewriter_->ready();
            outputs_.announce(state, time);
        }
    }

    Instant prepare_to_sleep(Instant time) override {
        return std::min(ConsumerLoop::prepare_to_sleep(time),
                        idle_clock_ == IdleClock::real ? idle_due_ : never);
    }

    transport::Outputs* outputs() override { return &outputs_; }
    bool ready() const override { return outputs_.ready() && (!rewriter_ || rewriter_->ready()); }

    void take(const transport::Inputs::Delivery& delivery) override {
        const transport::Batch batch = delivery.received.batch();
        if (batch.is_packed() && !process_.type.takes_packed) {
            throw Error("another node sends compressed frames, which this stage cannot read");
        }
        const bool timed = idle_clock_ == IdleClock::recorded && (batch.is_tick() || !batch.is_note());
        if (timed) {
            run_timer(delivery.time, most_idle_calls);
        }
        const std::shared_ptr<transport::Origin>& origin = *delivery.received.origin;
        // Death from here until the pending batch is done: the input ticket is still open, so its sender
        // sends it again.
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

    void retire(const transport::Origin& origin) override {
        if (rewriter_) {
            rewriter_->retire(origin);
        } else {
            outputs_.retire(origin);
        }
    }

    void batch_done(const transport::Receipt& receipt, std::span<const Outcome> outcomes) override {
        if (rewriter_) {
            rewriter_->batch_done(receipt);
        }
        inputs_.complete(receipt, outcomes);
        page_.progress.add(receipt.count);
    }

    void process(transport::PendingId id, const transport::Inputs::Delivery& delivery,
                 const transport::Batch& batch) {
        std::uint32_t kept = 0;
        std::uint32_t corrupt = 0;
        const std::uint32_t dead = guard_.run(batch, [&](const transport::Batch& part) {
            verdict_.clear(rewriter_ ? rewriter_->room() : ByteSpan());
            stage_->process(part, verdict_);
            kept += forward(id, delivery.edge, part);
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

    /// Returns how many frames the verdict keeps.
    std::uint32_t forward(transport::PendingId id, EdgeIndex edge, const transport::Batch& batch) {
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
        const std::uint32_t hits = count_hits(id, edge, batch);
        if (rewriter_) {
            rewriter_->send(id, batch, verdict_, hits);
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

    /// Adds the outcomes of the batch's hits, and returns how many of them the verdict keeps.
    std::uint32_t count_hits(transport::PendingId id, EdgeIndex edge, const transport::Batch& batch) {
        const HitCounter& input = hits_.of(batch.stream());
        if (!input.has_hits()) {
            return 0;
        }
        const HitCounter& output = hits_.of(outputs_.pending().origin(id).stream);
        std::uint32_t kept = 0;
        for (const Verdict::Run& run : verdict_.kept()) {
            kept += output.count(batch.slice(run.index, run.count));
        }
        for (const auto& [index, offset, size] : verdict_.replaced()) {
            kept += output.count(verdict_.content().subspan(offset, size)) - output.count(batch.frame(index));
        }
        const std::uint32_t taken = input.count(batch);
        outputs_.pending().add(id, {kept, edge, Fate::hits_kept});
        outputs_.pending().add(id, {taken - std::min(taken, kept), edge, Fate::hits_cut});
        return kept;
    }

    void forward_note(transport::PendingId id, const transport::Batch& note) {
        if (rewriter_) {
            rewriter_->send_note(id, note);
        } else {
            outputs_.send(id, note);
        }
    }

    /// Calls the stage for the idle periods that have passed by `time`.
    void run_timer(Instant time, int most_calls) {
        if (std::exchange(had_frames_, false) || idle_due_ == never) {
            idle_due_ = time + idle_period_;
        }
        for (int calls = most_calls; idle_due_ <= time; --calls) {
            stage_->idle(idle_due_);
            idle_due_ = (calls > 1 ? idle_due_ : time) + idle_period_;
        }
    }

    DeviceContext context_;
    std::unique_ptr<Stage> stage_;
    PoisonGuard guard_;
    Verdict verdict_;
    transport::Outputs outputs_;
    std::optional<Rewriter> rewriter_;
    CommittedKeys held_;
    HitCounters hits_;
    Duration idle_period_;
    /// The clock that idle periods go by. A deterministic replay uses the recorded times of arrival.
    enum class IdleClock { none, real, recorded } idle_clock_;
    Instant idle_due_ = never;
    bool had_frames_ = false;
    bool stage_finished_ = false;
};

}  // namespace

void run_stage(ProcessContext& process) {
    StageLoop(process).run();
}

}  // namespace weir::runtime
