#pragma once

#include <map>
#include <optional>

#include "core/containers.h"
#include "runtime/consumer_loop.h"
#include "runtime/hit_counter.h"
#include "runtime/positioned_keys.h"
#include "runtime/sink.h"
#include "runtime/write_marks.h"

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
        /// The hits in each frame that has not been dropped, or empty if its stream has none. A packed batch
        /// has one entry.
        std::vector<std::uint32_t> hits;

        /// The hits in its first `frames` frames.
        std::uint32_t count_hits(std::size_t frames) const;
    };

    /// Makes the sink. `key_memory` holds the keys that its predecessors have committed.
    void attach(const DeviceType& type, const DeviceContext& context, ByteSpan key_memory);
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
    virtual void refuse(const OpenBatch& batch, std::uint32_t stored) = 0;
    virtual void show_held(std::uint64_t frames) = 0;

private:
    void mark_dropped(std::uint64_t first, std::uint64_t count, Fate fate) final;
    void mark_safe(std::uint64_t batch) final { safe_.push_back(batch); }
    recording::PositionStore& position_store() final { return positioned_.emplace(key_memory_); }
    void give_back() final;

    void set_held(std::uint64_t frames);
    void write_new(const transport::Batch& batch, const HeldKeys::Range& keys);
    void write(const transport::Batch& batch);
    void flush();
    bool complete_safe();
    void commit_keys();

    /// The keys of the safe frames are in `positioned_` if the sink commits a position, or else in
    /// `committed_`.
    ByteSpan key_memory_;
    std::optional<PositionedKeys> positioned_;
    std::optional<CommittedKeys> committed_;
    std::unique_ptr<Sink> sink_;
    Sink::Traits traits_;
    /// The keys of the frames that are safe or have been written since.
    HeldKeys taken_;
    std::vector<Verdict::Run> fresh_;
    HitCounters hits_;

    Queue<OpenBatch> open_;
    /// The serial of the first of `open_`, and the serials of those that are ready to complete.
    std::uint64_t first_open_ = 0;
    std::vector<std::uint64_t> safe_;

    /// How many frames the sink has been given, in all and at the last flush.
    std::uint64_t written_ = 0;
    std::uint64_t flushed_ = 0;
    Instant flush_due_ = never;
};

/// The process of a sink. It connects the feeder to the links and to the supervisor.
class SinkLoop final : public ConsumerLoop, private SinkFeeder {
public:
    explicit SinkLoop(ProcessContext& process);
    ~SinkLoop() override { detach(); }

private:
    bool work(Instant time) override;
    bool finished(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    bool ready() const override { return sink().ready(); }
    void take(const transport::Inputs::Delivery& delivery) override;
    void retire(const transport::Origin& origin) override { pins_.erase(&origin); }
    void connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) override;
    void take_assessment(const RunAssessment& assessment) override { sink().take_assessment(assessment); }

    void complete(const OpenBatch& batch) override;
    void refuse(const OpenBatch& batch, std::uint32_t stored) override;
    void show_held(std::uint64_t frames) override { page_.held.set(frames); }

    State state() const override { return {started(), stopping(), orphaned(), upstream()}; }
    void fail_run(const std::string& cause) override;
    void file_closed(const std::string& path) override;
    bool await_last_assessment() override { return has_last_assessment(); }
    std::shared_ptr<const transport::StreamInfo> pin_batch() override;
    void show_unwritten(Instant oldest, bool lost) override;
    bool has_stand_in() const override;

    bool must_hurry() const;
    void sync_if_wanted();

    WriteMarks marks_{process_.write_marks, process_.topology, process_.self};
    /// The request that the sink is working on.
    std::optional<Instant> syncing_;

    /// Where the batch that is being written comes from.
    const transport::Origin* origin_ = nullptr;
    /// Copies of the senders' origins. Each keeps a pool mapped and its leases open.
    std::map<const transport::Origin*, std::shared_ptr<transport::Origin>> pins_;

    bool hurried_ = false;
    /// Set for a short while after a link has been made again.
    std::optional<Instant> catch_up_until_;
    DeviceContext context_;
};

}  // namespace weir::runtime
