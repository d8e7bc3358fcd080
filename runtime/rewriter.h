#pragma once

#include <list>

#include "core/containers.h"
#include "runtime/process_context.h"
#include "transport/link/outputs.h"
#include "transport/link/pool.h"

namespace weir::runtime {

/// Sends what a stage has changed, from a pool of the stage's own, under the numbers of the input.
///
/// The supervisor need not keep that pool: the input ticket stays open until the output has completed, so
/// after a death the input comes again.
class Rewriter {
public:
    Rewriter(const ProcessContext& process, transport::Outputs& outputs);

    /// The origin under which to open the pending batch of an input from `input`.
    const std::shared_ptr<transport::Origin>& origin_for(const transport::Origin& input);
    void retire(const transport::Origin& input);

    /// Sends the frames that `verdict` keeps of `batch`, or a note, as part of the pending batch for
    /// `receipt`.
    void send(transport::PendingId id, const transport::Receipt& receipt, const transport::Batch& batch,
              const Verdict& verdict);
    void send_note(transport::PendingId id, const transport::Receipt& receipt, const transport::Batch& note);

    /// Sends what waited for room, and returns whether there was any.
    bool poll();
    void batch_done(const transport::Receipt& receipt);

    /// Nothing waits for room.
    bool ready() const { return waiting_.empty(); }
    bool half_full() const { return space_.used() > space_.size() / 2; }

private:
    struct Waiting {
        transport::PendingId id = 0;
        transport::Receipt receipt;
        transport::Handle handle;
        std::vector<std::byte> bytes;
    };

    struct Placed {
        transport::Receipt receipt;
        std::uint64_t position = 0;
        bool done = false;
    };

    void send_run(transport::PendingId id, const transport::Receipt& receipt, const transport::Batch& batch,
                  Verdict::Run run, const Verdict& verdict, std::size_t& next_replaced);
    void place(transport::PendingId id, const transport::Receipt& receipt, const transport::Batch& batch);
    bool try_place(transport::PendingId id, const transport::Receipt& receipt, const transport::Batch& batch);

    const ProcessContext& process_;
    transport::Outputs& outputs_;
    transport::Pool pool_;
    transport::FifoSpace space_;
    std::vector<std::pair<const transport::Origin*, std::shared_ptr<transport::Origin>>> origins_;
    Queue<Waiting> waiting_;
    Queue<Placed> placed_;
    /// Where a run of changed frames is put together: a table, and the frames behind it.
    std::vector<std::byte> draft_;
};

}  // namespace weir::runtime
