#pragma once

#include <optional>

#include "core/containers.h"
#include "runtime/held_keys.h"
#include "runtime/sink.h"

namespace weir::runtime {

/// All the recovery of a sink. It gives the sink only the frames that are new, and keeps each batch's receipt
/// until the sink has made the batch safe. Then it commits the keys, and only then completes the receipt.
///
/// A subclass connects it to the senders: SinkLoop in a device's process, or a test.
class SinkFeeder : public SinkHost {
protected:
    /// A batch that has been taken and has not completed.
    struct OpenBatch {
        transport::Receipt receipt;
        HeldKeys::Range keys{};
        /// Its new frames, counted among all that the sink was given.
        std::uint64_t start = 0;
        std::uint64_t end = 0;
        /// See mark_dropped().
        std::uint32_t queue_full = 0;
        std::uint32_t no_subscriber = 0;
        bool completed = false;
    };

    /// Takes over a new sink. `key_memory` holds the keys that its predecessors have committed.
    void attach(std::unique_ptr<Sink> sink, ByteSpan key_memory);
    /// A subclass must destroy the sink before anything that the sink uses.
    void detach() { sink_.reset(); }
    Sink& sink() const { return *sink_; }

    void feed(const transport::Batch& batch, const transport::Receipt& receipt);
    /// Flushes and polls the sink, and completes what is safe. Returns whether there was any work.
    bool poll_sink(Instant time, bool hurry);
    Instant sink_deadline() { return std::min(flush_due_, sink_->deadline()); }
    /// Call it until it returns true.
    bool finish_sink();

    /// Tells the sender that the batch's frames are delivered, except for those that were dropped.
    virtual void complete(const OpenBatch& batch) = 0;
    /// Tells the sender that only the first `stored` frames are delivered, and that it must place the others.
    virtual void refuse(const transport::Receipt& receipt, std::uint32_t stored) = 0;
    virtual void show_held(std::uint64_t frames) = 0;

private:
    void mark_dropped(std::uint64_t first, std::uint64_t count, Fate fate) final;
    void mark_safe(std::uint64_t batch) final { safe_.push_back(batch); }
    void set_held(std::uint64_t frames) final;
    void give_back(const HeldKeys& committed) final;

    void write_new(const transport::Batch& batch, const HeldKeys::Range& keys);
    void write(const transport::Batch& batch);
    void flush();
    bool complete_safe();
    void commit_keys();

    std::unique_ptr<Sink> sink_;
    Sink::Traits traits_;
    /// The keys of the safe frames, unless the sink commits its own.
    std::optional<CommittedKeys> committed_;
    /// The keys of the frames that are safe or have been written since.
    HeldKeys taken_;
    std::vector<Verdict::Run> fresh_;

    Queue<OpenBatch> open_;
    /// The serial of the first of `open_`, and the serials of those that are ready to complete.
    std::uint64_t first_open_ = 0;
    std::vector<std::uint64_t> safe_;

    /// How many frames the sink has been given, in all and at the last flush.
    std::uint64_t written_ = 0;
    std::uint64_t flushed_ = 0;
    Instant flush_due_ = never;
};

}  // namespace weir::runtime
