#pragma once

#include <memory>
#include <vector>

#include "core/outcome.h"
#include "transport/link/peer.h"
#include "transport/link/pool.h"

namespace weir::transport {

using PendingId = std::uint32_t;

/// Hears of finished jobs. It must not open one.
class BatchListener {
public:
    virtual ~BatchListener() = default;
    virtual void batch_done(const Receipt& receipt, std::span<const Outcome> outcomes) = 0;
};

/// The handles that a device is sending on. A job is done when nothing holds it any more: no open ticket, no
/// part that waits for credit, and no lease of a dead receiver. Only then may its memory be used again.
class PendingBatches {
public:
    explicit PendingBatches(BatchListener& listener) : listener_(listener) {}

    /// The caller has the one hold on the new job.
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
        // A finished job keeps its origin, which is nearly always the next one's too.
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

/// A set of edges from one device, of which each frame or unframed note takes exactly one, and each other
/// note takes all.
class Lane {
public:
    virtual ~Lane() = default;

    /// Whether a send() now would not have to wait.
    virtual bool ready() const = 0;
    /// Sends the batch, or keeps it until it can. It comes from the job's origin.
    virtual void send(PendingId job, const Batch& batch) = 0;
    /// Takes completions and sends what was waiting. Returns whether anything moved.
    virtual bool poll() = 0;
    /// Its handles are not to be read or sent any more.
    virtual void retire(const Origin& origin) = 0;

    /// Handles that wait for credit.
    virtual std::size_t waiting() const = 0;
    /// Whether the receivers should hurry for this lane's own sake.
    virtual bool starved() const = 0;
    /// The run is over: counts the copies that are still open as dropped.
    virtual void abandon_copies() {}

    const std::vector<std::unique_ptr<Peer>>& peers() const { return peers_; }

protected:
    /// The position of the peer with the most credit, in turn on a tie. It may have none.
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

/// A lane whose `when_full` is `block`: no frame is lost, also when a receiver dies. `tag` is mixed into the
/// branch of all that it sends, unless it is 0.
std::unique_ptr<Lane> make_blocking_lane(const LinkContext& links, std::span<const EdgeIndex> edges,
                                         PendingBatches& jobs, std::uint64_t tag);

/// A lane whose receivers get copies, and so can neither pin a slot nor slow the sender.
std::unique_ptr<Lane> make_lossy_lane(const LinkContext& links, std::span<const EdgeIndex> edges,
                                      PendingBatches& jobs);

}  // namespace weir::transport
