#include <algorithm>

#include "transport/link/lane.h"
#include "transport/link/lossy_edge.h"

namespace weir {
namespace {

class LossyLane final : public Lane {
public:
    LossyLane(const Wiring& wiring, std::span<const EdgeIndex> edges, Jobs& jobs) : jobs_(jobs) {
        for (const EdgeIndex index : edges) {
            const Edge& edge = wiring.topology.edges[index];
            const auto on_gone = [this, at = peers_.size()] { edges_[at]->abandon(*peers_[at]); };
            peers_.push_back(std::make_unique<Peer>(wiring, index, LossyEdge::window(edge), on_gone));
            edges_.push_back(std::make_unique<LossyEdge>(wiring, edge));
        }
    }

    bool ready() const override { return true; }

    void send(JobId job, const Batch& batch) override {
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
        // Death from here until the copy completes: the ledger finds it offered, and without an outcome.
        const std::size_t at = pick();
        edges_[at]->offer(*peers_[at], batch);
        jobs_.add(job, {batch.size(), peers_[at]->index(), Fate::offered});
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

    Jobs& jobs_;
    std::vector<std::unique_ptr<LossyEdge>> edges_;
};

}  // namespace

std::unique_ptr<Lane> make_lossy_lane(const Wiring& wiring, std::span<const EdgeIndex> edges, Jobs& jobs) {
    return std::make_unique<LossyLane>(wiring, edges, jobs);
}

}  // namespace weir
