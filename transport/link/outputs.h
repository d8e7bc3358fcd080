#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "core/outcome.h"
#include "transport/link/link.h"
#include "transport/link/link_context.h"
#include "transport/link/pool.h"

namespace weir::transport {

using PendingId = std::uint32_t;

/// Is told when a pending batch is done. batch_done() must not open another.
class BatchListener {
public:
    virtual ~BatchListener() = default;
    virtual void batch_done(const Receipt& receipt, std::span<const Outcome> outcomes) = 0;
};

/// The batches that a device is sending on. Open tickets, parts that wait for credit and leases of dead
/// receivers each hold a batch. Once no hold is left, the batch is done and its memory may be reused.
class PendingBatches {
public:
    explicit PendingBatches(BatchListener& listener) : listener_(listener) {}

    /// Opens a pending batch with one hold, which belongs to the caller.
    PendingId open(const std::shared_ptr<Origin>& origin, const Receipt& receipt) {
        if (free_.empty()) {
            free_.push_back(static_cast<PendingId>(pending_.size()));
            pending_.emplace_back();
        }
        const PendingId id = free_.back();
        free_.pop_back();
        Entry& entry = pending_[id];
        entry.holds = 1;
        entry.receipt = receipt;
        // A recycled entry keeps its origin, because the next batch nearly always has the same one.
        if (entry.origin != origin) {
            entry.origin = origin;
        }
        return id;
    }

    void add(PendingId id, const Outcome& outcome) {
        std::vector<Outcome>& outcomes = pending_[id].outcomes;
        for (Outcome& known : outcomes) {
            if (known.edge == outcome.edge && known.fate == outcome.fate) {
                known.count += outcome.count;
                return;
            }
        }
        outcomes.push_back(outcome);
    }

    void hold(PendingId id) { ++pending_[id].holds; }

    void release(PendingId id) {
        Entry& entry = pending_[id];
        if (--entry.holds == 0) {
            listener_.batch_done(entry.receipt, entry.outcomes);
            entry.outcomes.clear();
            free_.push_back(id);
        }
    }

    const Origin& origin(PendingId id) const { return *pending_[id].origin; }
    const Receipt& receipt(PendingId id) const { return pending_[id].receipt; }
    bool all_done() const { return free_.size() == pending_.size(); }

private:
    struct Entry {
        std::uint32_t holds = 0;
        Receipt receipt;
        std::shared_ptr<Origin> origin;
        std::vector<Outcome> outcomes;
    };

    BatchListener& listener_;
    std::vector<Entry> pending_;
    std::vector<PendingId> free_;
};

/// One outgoing edge, and its link to the current process of the receiving device.
class Peer {
public:
    /// `on_gone` runs when the receiver dies, is replaced or breaks the protocol. It must call disconnect().
    Peer(const LinkContext& links, EdgeIndex edge, std::uint32_t credit, std::function<void()> on_gone);
    Peer(const Peer&) = delete;
    Peer& operator=(const Peer&) = delete;

    void connect(Fd socket, ConnectionId connection);
    /// Returns the lease: see LinkSender::close().
    Fd disconnect();

    /// Records that the receiver will never be restarted.
    void give_up();
    bool given_up() const { return given_up_; }

    bool connected() const { return link_.has_value(); }
    LinkSender& link() { return *link_; }
    std::uint32_t credit() const { return link_ ? link_->credit() : 0; }
    std::uint32_t open() const { return link_ ? link_->open() : 0; }
    EdgeIndex index() const { return index_; }
    const Edge& edge() const { return links_.topology.edges[index_]; }

    /// Attaches the origin on its first use, on `branch`. There must be credit.
    Ticket send(Handle handle, const Origin& origin, std::uint64_t branch) {
        handle.origin = &origin == recent_.first ? recent_.second : attach(origin, branch);
        if (handle.count != 0) {
            counters_.messages.add();
            counters_.frames.add(handle.count);
            counters_.bytes.add(handle.bytes);
        }
        return link_->send(handle);
    }

    void retire(const Origin& origin);

    /// Cuts the receiver off if it has broken the protocol.
    void check_fault() {
        if (link_ && !link_->fault().empty()) {
            links_.on_fault(connection_, link_->fault());
            on_gone_();
        }
    }

private:
    using Attachment = std::pair<const Origin*, std::uint32_t>;

    std::uint32_t attach(const Origin& origin, std::uint64_t branch);

    const LinkContext& links_;
    EdgeIndex index_;
    std::uint32_t credit_;
    std::function<void()> on_gone_;
    SocketCounters& counters_;
    std::optional<LinkSender> link_;
    ConnectionId connection_ = 0;
    Waiter::Watch socket_watch_;
    Waiter::Watch bell_watch_;
    std::vector<Attachment> attached_;
    Attachment recent_{};
    bool given_up_ = false;
};

/// A set of edges from one device. Each frame or unframed note goes along exactly one edge. Every other note
/// goes along all of them.
class Lane {
public:
    virtual ~Lane() = default;

    /// Whether send() would send at once.
    virtual bool ready() const = 0;
    /// Sends the batch, or queues it until there is credit. It must come from the pending batch's origin.
    virtual void send(PendingId id, const Batch& batch) = 0;
    /// Processes completions and sends queued handles. Returns whether it made progress.
    virtual bool poll() = 0;
    /// After this call, the origin's handles must not be read or sent.
    virtual void retire(const Origin& origin) = 0;

    /// Handles that wait for credit.
    virtual std::size_t waiting() const = 0;
    /// Whether this lane is short of room, so that its receivers should complete their tickets soon.
    virtual bool starved() const = 0;
    /// Counts the copies that are still open as dropped. Call it at the end of the run.
    virtual void abandon_copies() {}

    const std::vector<std::unique_ptr<Peer>>& peers() const { return peers_; }

protected:
    /// The index of the peer with the most credit, which may be none. Ties go round-robin.
    std::size_t pick() {
        std::size_t best = turn_;
        for (std::size_t i = turn_ + 1; i < turn_ + peers_.size(); ++i) {
            const std::size_t other = i < peers_.size() ? i : i - peers_.size();
            if (room(other) > room(best)) {
                best = other;
            }
        }
        turn_ = best + 1 < peers_.size() ? best + 1 : 0;
        return best;
    }

    virtual std::size_t room(std::size_t peer) const { return peers_[peer]->credit(); }

    std::vector<std::unique_ptr<Peer>> peers_;

private:
    std::size_t turn_ = 0;
};

/// All the outgoing links of a device. One thread uses it.
///
/// To send, open a pending batch, send batches from its origin, and release it. The listener receives the
/// outcomes of the frames once no other process can read them any more.
class Outputs {
public:
    Outputs(const LinkContext& links, BatchListener& listener);

    bool empty() const { return lanes_.empty(); }
    PendingBatches& pending() { return pending_; }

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
    void send(PendingId id, const Batch& batch) {
        for (const auto& lane : lanes_) {
            lane->send(id, batch);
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

/// A lane whose receivers get copies, and so can neither pin a slot nor slow the sender.
std::unique_ptr<Lane> make_lossy_lane(const LinkContext& links, std::span<const EdgeIndex> edges,
                                      PendingBatches& pending);

}  // namespace weir::transport
