#pragma once

#include <memory>
#include <vector>

#include "core/outcome.h"
#include "transport/link/peer.h"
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
        Job& job = pending_[id];
        job.holds = 1;
        job.receipt = receipt;
        // A recycled entry keeps its origin, because the next batch nearly always has the same one.
        if (job.origin != origin) {
            job.origin = origin;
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
        Job& job = pending_[id];
        if (--job.holds == 0) {
            listener_.batch_done(job.receipt, job.outcomes);
            job.outcomes.clear();
            free_.push_back(id);
        }
    }

    const Origin& origin(PendingId id) const { return *pending_[id].origin; }
    bool all_done() const { return free_.size() == pending_.size(); }

private:
    struct Job {
        std::uint32_t holds = 0;
        Receipt receipt;
        std::shared_ptr<Origin> origin;
        std::vector<Outcome> outcomes;
    };

    BatchListener& listener_;
    std::vector<Job> pending_;
    std::vector<PendingId> free_;
};

/// A set of edges from one device. Each frame or unframed note goes along exactly one edge. Every other note
/// goes along all of them.
class Lane {
public:
    virtual ~Lane() = default;

    /// Whether send() would send at once.
    virtual bool ready() const = 0;
    /// Sends the batch, or queues it until there is credit. It must come from the pending batch's origin.
    virtual void send(PendingId job, const Batch& batch) = 0;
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

/// A lane whose `when_full` is `block`. It loses no frame, even if a receiver dies. A non-zero `tag` is mixed
/// into the branch of everything that it sends.
std::unique_ptr<Lane> make_blocking_lane(const LinkContext& links, std::span<const EdgeIndex> edges,
                                         PendingBatches& jobs, std::uint64_t tag);

/// A lane whose receivers get copies, and so can neither pin a slot nor slow the sender.
std::unique_ptr<Lane> make_lossy_lane(const LinkContext& links, std::span<const EdgeIndex> edges,
                                      PendingBatches& jobs);

}  // namespace weir::transport
