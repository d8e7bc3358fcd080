#pragma once

#include "transport/link/jobs.h"
#include "transport/link/peer.h"

namespace weir {

/// A set of edges from one device, of which each frame or unframed note takes exactly one, and each other
/// note takes all.
class Lane {
public:
    virtual ~Lane() = default;

    /// Whether a send() now would not have to wait.
    virtual bool ready() const = 0;
    /// Sends the batch, or keeps it until it can. It comes from the job's origin.
    virtual void send(JobId job, const Batch& batch) = 0;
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
std::unique_ptr<Lane> make_blocking_lane(const Wiring& wiring, std::span<const EdgeIndex> edges, Jobs& jobs,
                                         std::uint64_t tag);

/// A lane whose receivers get copies, and so can neither pin a slot nor slow the sender.
std::unique_ptr<Lane> make_lossy_lane(const Wiring& wiring, std::span<const EdgeIndex> edges, Jobs& jobs);

}  // namespace weir
