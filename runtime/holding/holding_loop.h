#pragma once

#include "runtime/consumer_loop.h"
#include "runtime/held_keys.h"
#include "runtime/holding/branch_merger.h"
#include "runtime/holding/emitter.h"
#include "runtime/holding/frame_index.h"
#include "runtime/holding/plan.h"
#include "runtime/holding/unwritten_frames.h"

namespace weir::runtime {

/// Feeds a HoldingStage. To its senders it is a sink, whose store is memory that the supervisor keeps; to its
/// receivers it is a readout, with a pool and a journal of its own. One commit covers both sides, so each
/// input frame is used once and each output frame is made once, whenever the process dies.
class HoldingLoop final : public ConsumerLoop, private HoldingHost {
public:
    explicit HoldingLoop(ProcessContext& process);

private:
    bool work(Instant time) override;
    bool finished(Instant time) override;
    void announce(Instant time) override;
    Instant prepare_to_sleep(Instant time) override;
    transport::Outputs* outputs() override { return &publisher_.outputs(); }
    bool ready() const override;
    void take(const transport::Inputs::Delivery& delivery) override;
    void command(const std::string& text) override;

    const HeldStream& stream_of(const HeldFrame& frame) const override {
        return store_.streams()[frame.stream];
    }
    const HeldFrame* earlier_like(const HeldFrame& frame, const Identify& identify) override {
        return index_.earlier_like(frame, identify);
    }
    void release(const HeldFrame& frame, ReleaseReason use) override;
    ByteSpan emit(std::size_t size, WallTime arrival) override;
    bool pass(const HeldFrame& frame) override;
    ByteCount capacity() const override { return plan_.buffer - plan_.reserve; }
    const HeldFrame* move_to_back(const HeldFrame& oldest) override;
    void hold_back(std::size_t readout, bool is_held) override;
    bool has_finished(std::size_t readout) const override {
        return marks_.has_finished(static_cast<DeviceIndex>(readout));
    }
    std::uint64_t& counter(std::string_view name, std::string_view help) override;
    void fail_run(const std::string& cause) override;
    void notice(std::string_view text) override { page_.notices.add(text); }

    void restore();
    std::uint16_t stream_index(const transport::Batch& batch, bool side);
    void take_frames(const transport::Batch& batch, std::uint16_t stream);
    /// Returns the bytes that it has copied. Throws if they would be more than `most`.
    ByteCount keep_frames(const transport::Batch& batch, std::uint16_t stream, Verdict::Run run,
                          ByteCount most);
    void complete(const transport::Inputs::Delivery& delivery);
    void look_for_end(const transport::Batch& note, std::uint16_t stream);
    /// Holds each input whose readouts are all held back.
    void follow_holds(Instant time);
    bool advance_clock(Instant time);
    bool decide();
    bool pass_note();
    const HeldFrame* oldest();
    StateRecord write_state();
    void commit();
    void committed();
    bool end_stream();
    bool ended() const { return publisher_.ended(); }

    const HoldingPlan& plan_;
    bool passes_;
    Publisher publisher_;
    Emitter emitter_;
    /// What the next commit will say.
    StateRecord record_;
    FrameStore store_;
    FrameIndex index_{store_};
    WriteMarks marks_{process_.write_marks, process_.topology, process_.self};
    UnwrittenFrames unwritten_{marks_, store_, publisher_, process_.topology};
    /// Each incoming edge, and the readouts whose frames it brings.
    std::vector<std::pair<EdgeIndex, std::vector<DeviceIndex>>> edge_readouts_;
    bool holds_an_input_ = false;
    HeldKeys held_;
    BranchMerger merger_;
    HitCounters hits_;
    /// The frames of a batch that are new on its branch, and those of them that no other branch has brought.
    std::vector<Verdict::Run> fresh_;
    std::vector<Verdict::Run> unique_;
    std::deque<std::pair<std::uint64_t, Counter*>> counters_;
    DeviceContext context_;
    std::unique_ptr<HoldingStage> stage_;

    /// A note that waits to be passed on, with its ticket.
    struct Note {
        transport::Receipt receipt;
        std::uint16_t stream = 0;
        transport::Handle handle;
        std::vector<std::byte> bytes;
    };
    std::optional<Note> note_;

    Instant clock_{};
    Instant last_round_;
    std::uint64_t uncommitted_frames_ = 0;
    bool dirty_ = false;
    /// The last step found nothing to do, or wanted room that was not there.
    bool settled_ = false;
    bool blocked_ = false;
    bool flushed_ = false;
};

}  // namespace weir::runtime
