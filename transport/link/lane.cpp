#include "transport/link/lane.h"

#include <algorithm>
#include <list>

#include "core/checksums.h"
#include "core/containers.h"
#include "transport/link/lossy_edge.h"

namespace weir::transport {
namespace {

/// How long a receiver that has returned frames gets no more.
constexpr Duration rest_time = 1s;

class BlockingLane final : public Lane {
public:
    BlockingLane(const LinkContext& links, std::span<const EdgeIndex> edges, PendingBatches& jobs,
                 std::uint64_t tag)
        : waiter_(links.waiter), pending_(jobs), tag_(tag), in_turn_(links.deterministic) {
        for (const EdgeIndex edge : edges) {
            const std::uint32_t credit = links.topology.edges[edge].queue;
            peers_.push_back(
                std::make_unique<Peer>(links, edge, credit, [this, at = peers_.size()] { lose(at); }));
            sent_.emplace_back(credit);
        }
        bound_.resize(edges.size());
        rests_until_.resize(edges.size(), never);
    }

    bool ready() const override {
        if (in_turn_) {
            return waiting() == 0;
        }
        for (std::size_t at = 0; at < peers_.size(); ++at) {
            if (room(at) != 0) {
                return backlog_.empty();
            }
        }
        return backlog_.empty() && stranded();
    }

    void send(PendingId job, const Batch& batch) override {
        const Part part{batch.handle(), job};
        if (is_bound(part.handle)) {
            const std::size_t chosen = batch.is_note() ? 0 : turn_++ % peers_.size();
            for (std::size_t at = 0; at < peers_.size(); ++at) {
                pending_.hold(job);
                bound_[at].push_back(batch.is_note() || at == chosen ? part
                                                                     : Part{batch.tick().handle(), job});
                send_bound(at);
            }
            return;
        }
        pending_.hold(job);
        if (!backlog_.empty() || !try_send_to_any(part)) {
            backlog_.push_back(part);
        }
    }

    bool poll() override {
        std::size_t moved = 0;
        for (std::size_t at = 0; at < peers_.size(); ++at) {
            if (peers_[at]->connected()) {
                moved += reap(at);
                peers_[at]->check_fault();
            }
            if (rests_until_[at] != never && now() >= rests_until_[at]) {
                rests_until_[at] = never;
            }
            moved += send_bound(at);
        }
        for (; !backlog_.empty() && try_send_to_any(backlog_.front()); ++moved) {
            backlog_.pop_front();
        }
        return moved != 0;
    }

    void retire(const Origin& origin) override {
        for (const auto& peer : peers_) {
            peer->retire(origin);
        }
        // Parts that still wait are voided when their turn comes.
    }

    std::size_t waiting() const override {
        std::size_t parts = backlog_.size();
        for (const Queue<Part>& bound : bound_) {
            parts += bound.size();
        }
        return parts;
    }

    bool starved() const override { return !ready(); }

private:
    /// One handle of a pending batch. It has a hold on that batch.
    struct Part {
        Handle handle;
        PendingId job = 0;
    };

    /// The batches that a dead receiver had open. Processes downstream may still be reading their frames.
    struct Lease {
        Fd pipe;
        Waiter::Watch watch;
        std::vector<PendingId> jobs;
    };

    /// Whether the handle must go to a specific peer. Frames and unframed notes normally go to any with room.
    bool is_bound(const Handle& handle) const {
        return in_turn_ || (handle.kind == HandleKind::note && handle.length == 0);
    }

    /// Whether every receiver has failed permanently. Frames are then dropped, so that other lanes drain.
    bool stranded() const { return std::ranges::all_of(peers_, &Peer::given_up); }

    std::size_t room(std::size_t at) const override {
        return rests_until_[at] == never ? peers_[at]->credit() : 0;
    }

    bool try_send_to_any(const Part& part) {
        const std::size_t at = pick();
        const bool may_go = room(at) != 0 || stranded() || in_turn_ || pending_.origin(part.job).retired();
        return may_go && try_send(at, part);
    }

    bool try_send(std::size_t at, const Part& part) {
        Peer& peer = *peers_[at];
        const Origin& origin = pending_.origin(part.job);
        if (origin.retired() || (peer.given_up() && (is_bound(part.handle) || stranded()))) {
            const Fate fate = origin.retired() ? Fate::voided : Fate::receiver_gone;
            pending_.add(part.job, {part.handle.count, peer.index(), fate});
            pending_.release(part.job);
            return true;
        }
        if (peer.credit() == 0) {
            return false;
        }
        sent_[at][peer.send(part.handle, origin, tag_ == 0 ? origin.branch : mix(origin.branch, tag_))] =
            part;
        return true;
    }

    std::size_t send_bound(std::size_t at) {
        std::size_t moved = 0;
        for (Queue<Part>& parts = bound_[at]; !parts.empty() && try_send(at, parts.front()); ++moved) {
            parts.pop_front();
        }
        return moved;
    }

    std::size_t reap(std::size_t at) {
        return peers_[at]->link().reap([&](Ticket ticket, std::span<const Outcome> outcomes) {
            const PendingId job = sent_[at][ticket].job;
            if (outcomes.back().fate == Fate::returned) {
                return take_back(at, sent_[at][ticket], outcomes);
            }
            for (const Outcome& outcome : outcomes) {
                if (outcome.fate == Fate::returned ||
                    (outcome.fate == Fate::voided && !pending_.origin(job).retired())) {
                    return false;
                }
            }
            for (const Outcome& outcome : outcomes) {
                pending_.add(job, outcome);
            }
            pending_.release(job);
            return true;
        });
    }

    /// Handles a receiver that stored only the first frames of `part`, if any. The rest are queued for any
    /// receiver with room. Returns false if the outcomes are invalid.
    bool take_back(std::size_t at, Part part, std::span<const Outcome> outcomes) {
        const Outcome& stored = outcomes.front();
        const EdgeIndex edge = peers_[at]->index();
        const std::uint32_t rest = outcomes.back().count;
        if (outcomes.size() != 2 || stored.fate != Fate::delivered || stored.edge != edge ||
            outcomes.back().edge != edge ||
            (stored.count != 0 && (rest == 0 || part.handle.kind == HandleKind::packed))) {
            return false;
        }
        if (stored.count != 0) {
            pending_.add(part.job, stored);
            // A retired origin has no pool to read, and only the count of its frames still matters.
            const Origin& origin = pending_.origin(part.job);
            part.handle = origin.retired() ? Handle{.count = rest}
                                           : origin.view(part.handle).slice(stored.count, rest).handle();
        }
        backlog_.push_back(part);
        rests_until_[at] = now() + rest_time;
        return true;
    }

    /// Handles a receiver that has gone. Its completions stay valid, and its open handles are resent at once.
    /// They stay pinned, and incomplete upstream, until the lease closes. A timeout never frees memory.
    void lose(std::size_t at) {
        reap(at);
        const std::vector<Ticket> open = peers_[at]->link().open_tickets();
        Fd pipe = peers_[at]->disconnect();
        if (open.empty()) {
            return;
        }
        const auto lease = leases_.insert(leases_.end(), {std::move(pipe)});
        for (auto ticket = open.rbegin(); ticket != open.rend(); ++ticket) {
            const Part& part = sent_[at][*ticket];
            pending_.hold(part.job);
            lease->jobs.push_back(part.job);
            (is_bound(part.handle) ? bound_[at] : backlog_).push_front(part);
        }
        // Wait only for the last write end to close. Bytes written to the pipe must not end the lease.
        lease->watch = waiter_.watch(
            lease->pipe.get(), [this, lease] { end_lease(lease); }, POLLHUP);
    }

    void end_lease(std::list<Lease>::iterator lease) {
        for (const PendingId job : lease->jobs) {
            pending_.release(job);
        }
        leases_.erase(lease);
    }

    Waiter& waiter_;
    PendingBatches& pending_;
    std::uint64_t tag_;
    bool in_turn_;
    std::size_t turn_ = 0;
    /// By peer and ticket.
    std::vector<std::vector<Part>> sent_;
    /// By peer: the parts that only it may get.
    std::vector<Queue<Part>> bound_;
    /// By peer: `never`, unless it has returned frames a short while ago.
    std::vector<Instant> rests_until_;
    Queue<Part> backlog_;
    std::list<Lease> leases_;
};

}  // namespace

std::unique_ptr<Lane> make_blocking_lane(const LinkContext& links, std::span<const EdgeIndex> edges,
                                         PendingBatches& jobs, std::uint64_t tag) {
    return std::make_unique<BlockingLane>(links, edges, jobs, tag);
}

namespace {

class LossyLane final : public Lane {
public:
    LossyLane(const LinkContext& links, std::span<const EdgeIndex> edges, PendingBatches& jobs)
        : pending_(jobs) {
        for (const EdgeIndex index : edges) {
            const Edge& edge = links.topology.edges[index];
            const auto on_gone = [this, at = peers_.size()] { edges_[at]->abandon(*peers_[at]); };
            peers_.push_back(std::make_unique<Peer>(links, index, LossyEdge::window(edge), on_gone));
            edges_.push_back(std::make_unique<LossyEdge>(links, edge));
        }
    }

    bool ready() const override { return true; }

    void send(PendingId job, const Batch& batch) override {
        if (batch.is_unframed()) {
            const std::size_t at = pick();
            edges_[at]->offer(*peers_[at], batch);
            return;
        }
        if (batch.is_note()) {
            for (std::size_t at = 0; at < peers_.size(); ++at) {
                edges_[at]->offer(*peers_[at], batch);
            }
            return;
        }
        // If we die between here and the copy's completion, the ledger shows it as offered with no outcome.
        const std::size_t at = pick();
        edges_[at]->offer(*peers_[at], batch);
        pending_.add(job, {batch.size(), peers_[at]->index(), Fate::offered});
    }

    bool poll() override {
        bool moved = false;
        for (std::size_t at = 0; at < peers_.size(); ++at) {
            moved |= edges_[at]->poll(*peers_[at]);
        }
        return moved;
    }

    /// The copies do not depend on where they came from.
    void retire(const Origin& /*origin*/) override {}

    std::size_t waiting() const override {
        std::size_t handles = 0;
        for (std::size_t at = 0; at < peers_.size(); ++at) {
            handles += peers_[at]->connected() ? edges_[at]->waiting() : 0;
        }
        return handles;
    }

    bool starved() const override {
        return std::ranges::any_of(edges_, [](const auto& edge) { return edge->half_full(); }) ||
               std::ranges::any_of(peers_, [](const auto& peer) { return peer->open() > peer->credit(); });
    }

    void abandon_copies() override {
        for (std::size_t at = 0; at < peers_.size(); ++at) {
            edges_[at]->abandon(*peers_[at]);
        }
    }

private:
    std::size_t room(std::size_t peer) const override { return edges_[peer]->room(*peers_[peer]); }

    PendingBatches& pending_;
    std::vector<std::unique_ptr<LossyEdge>> edges_;
};

}  // namespace

std::unique_ptr<Lane> make_lossy_lane(const LinkContext& links, std::span<const EdgeIndex> edges,
                                      PendingBatches& jobs) {
    return std::make_unique<LossyLane>(links, edges, jobs);
}

}  // namespace weir::transport
