#pragma once

#include "transport/link/lane.h"

namespace weir::transport {

/// All the outgoing links of a device. One thread uses it.
///
/// To send, open a pending batch, send batches from its origin, and release it. The listener receives the
/// outcomes of the frames once no other process can read them any more.
class Outputs {
public:
    Outputs(const LinkContext& links, BatchListener& listener);

    bool empty() const { return lanes_.empty(); }
    PendingBatches& jobs() { return pending_; }

    /// Replaces the edge's connection, if it had one.
    void connect(EdgeIndex edge, Fd socket, ConnectionId connection);

    /// Whether every blocking lane has credit. Without it a send() is queued in private memory, so the caller
    /// should take on no new work.
    bool ready() const {
        for (const auto& lane : lanes_) {
            if (!lane->ready()) {
                return false;
            }
        }
        return true;
    }

    /// Sends the batch down every lane.
    void send(PendingId job, const Batch& batch) {
        for (const auto& lane : lanes_) {
            lane->send(job, batch);
        }
    }

    /// Wakes the receivers, processes completions and sends queued handles. Returns whether it made progress.
    bool poll();

    /// The origin's handles no longer count. Call it before the origin's pool and leases close.
    void retire(const Origin& origin);

    /// Publishes `state` to the receivers, adding `starved` where their lane is. Also updates the gauges.
    void announce(LinkState state, Instant time);

    /// Returns false if there is work, and so no reason to wait.
    bool prepare_to_sleep();
    void wake_up();

    /// After the last send, call this until it returns true. Pending batches have no time limit. Lossy copies
    /// count as dropped after two seconds without progress, or ten seconds in all.
    bool finish(Instant time);

    /// Call it when the edge's receiver has failed permanently.
    void give_up(EdgeIndex edge) { peer_on(edge).give_up(); }
    /// Gives up on every receiver that is now disconnected.
    void give_up_absent();

private:
    Peer& peer_on(EdgeIndex edge);
    template <class Action>
    void for_each_link(Action action);

    const LinkContext& links_;
    PendingBatches pending_;
    std::vector<std::unique_ptr<Lane>> lanes_;
    std::size_t sockets_ = 0;
    /// A bit for each socket that was out of credit at the last announce().
    std::uint64_t blocked_ = 0;
    Instant announced_{};
    Instant finishing_since_ = never;
    Instant last_moved_{};
};

}  // namespace weir::transport
