#pragma once

#include "runtime/process_context.h"

namespace weir::runtime {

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

    bool is_suspect(const transport::Batch& batch) const;
    bool is_condemned(const transport::Batch& frame) const;
    void write_dead_letter(const transport::Batch& frame) const;

    const ProcessContext& process_;
};

}  // namespace weir::runtime
