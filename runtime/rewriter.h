#pragma once

#include "core/containers.h"
#include "runtime/process_context.h"
#include "transport/link/outputs.h"
#include "transport/link/pool.h"

namespace weir::runtime {

/// Sends what a stage has changed, from a pool of the stage's own, under the numbers of the input. The stage
/// writes straight into that pool. Only output that outgrows the free room is copied.
///
/// The supervisor need not keep the pool: the input ticket stays open until the output has completed, so
/// after a death the input comes again.
class Rewriter {
public:
    Rewriter(const ProcessContext& process, transport::Outputs& outputs);

    /// The origin under which to open the pending batch of an input from `input`.
    const std::shared_ptr<transport::Origin>& origin_for(const transport::Origin& input);
    void retire(const transport::Origin& input);

    /// The free memory for Verdict::clear(). It is valid until the next send() or send_note().
    ByteSpan room();
    /// Sends the frames that `verdict` keeps of `batch`, or a note, as part of the pending batch `id`. `hits`
    /// are those in the kept frames.
    void send(transport::PendingId id, const transport::Batch& batch, Verdict& verdict,
              std::uint32_t hits = 0);
    void send_note(transport::PendingId id, const transport::Batch& note);

    /// Sends what waited for room, and returns whether there was any.
    bool poll();
    void batch_done(const transport::Receipt& receipt);

    bool all_sent() const { return waiting_.empty(); }
    /// Whether room() would hold the output of one more batch. The wrap may waste as much again.
    bool ready() const { return all_sent() && space_.used() + 2 * largest_output_ <= space_.size(); }
    bool half_full() const { return space_.used() > space_.size() / 2; }

private:
    struct Waiting {
        transport::PendingId id = 0;
        transport::Handle handle;
        std::vector<std::byte> bytes;
    };

    struct Placed {
        transport::Receipt receipt;
        std::uint64_t position = 0;
        bool done = false;
    };

    /// Adds the unchanged frames and a table to the verdict's content, and fills `handles_`.
    void complete_content(const transport::Batch& batch, Verdict& verdict);
    /// Whether the content still lies in room().
    bool is_in_place(const Verdict& verdict) const {
        return verdict.content().data() == pool_->bytes().data() + space_.next();
    }
    void take(transport::PendingId id, ByteCount size);
    /// Copies a batch into the pool and sends it, now or when there is room.
    void place(transport::PendingId id, const transport::Batch& batch);
    bool try_place(transport::PendingId id, const transport::Batch& batch);

    const ProcessContext& process_;
    transport::Outputs& outputs_;
    transport::Pool pool_;
    transport::FifoSpace space_;
    /// The most room that the stage has used for one batch, up to a quarter of the pool.
    ByteCount largest_output_ = 0;
    std::vector<std::pair<const transport::Origin*, std::shared_ptr<transport::Origin>>> origins_;
    Queue<Waiting> waiting_;
    Queue<Placed> placed_;
    std::vector<transport::Handle> handles_;
};

}  // namespace weir::runtime
