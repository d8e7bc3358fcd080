#include <algorithm>
#include <list>

#include "core/checksums.h"
#include "core/containers.h"
#include "transport/link/batch_copy.h"
#include "transport/link/outputs.h"

namespace weir::transport {
namespace {

/// An edge whose receiver reads copies. Each connection has its own pool for them, which is discarded with
/// it. The edge therefore needs no lease, and the receiver can never hold up the sender.
///
/// A handle in the ring cannot be taken back. To be able to drop the oldest, the edge keeps only a few
/// handles in the ring, and the rest of the queue in private memory.
class LossyEdge {
public:
    LossyEdge(const LinkContext& links, const Edge& edge);

    /// How many handles may be in the ring.
    static std::uint32_t window(const Edge& edge);

    /// How many more handles it takes without dropping any.
    std::size_t room(const Peer& peer) const;
    std::size_t waiting() const;
    bool half_full() const { return space_.used() > space_.size() / 2; }

    void offer(Peer& peer, const Batch& batch);
    bool poll(Peer& peer);
    /// Counts all that is open or waiting as `receiver_gone`, and disconnects the peer.
    void abandon(Peer& peer);

private:
    /// A copy in private memory.
    struct Held {
        Handle handle;
        std::vector<std::byte> bytes;
    };

    struct Stream {
        /// `origin.branch` is the branch on which the frames reached this device.
        Origin origin;
        /// The floor of the last copy that completed in order. A newer floor could overtake copies that are
        /// still in flight, and a sink would then mistake those for resends.
        std::uint64_t floor = 0;
        /// A note that found no room waits here, until it is sent or a later note replaces it.
        std::optional<Held> note;
    };

    struct Waiting {
        Stream* stream = nullptr;
        Held copy;
    };

    struct Sent {
        Stream* stream = nullptr;
        std::uint64_t floor = 0;
        std::uint64_t space_position = 0;
        std::uint32_t frames = 0;
        bool done = false;
    };

    Stream& stream_of(const Batch& batch);
    static void hold(const Batch& batch, Held& held);
    bool try_send(Peer& peer, Stream& stream, const Batch& batch);
    bool try_send(Peer& peer, Stream& stream, const Held& held);
    void drop_oldest(const Peer& peer, Fate fate);
    void pop_oldest();
    std::size_t reap(Peer& peer);
    void count(const Outcome& outcome);

    const LinkContext& links_;
    const Edge& edge_;
    std::size_t backlog_limit_;
    Pool pool_;
    FifoSpace space_;
    std::list<Stream> streams_;
    Queue<Waiting> backlog_;
    ByteCount backlog_bytes_ = 0;
    /// The buffer of the last copy to leave the backlog, for the next copy to reuse. With one spare buffer, a
    /// full queue allocates nothing and an empty queue holds little memory.
    std::vector<std::byte> spare_;
    Queue<Sent> sent_;
    /// The serial of sent_.front(), and of each ticket's copy.
    std::uint64_t first_serial_ = 0;
    std::vector<std::uint64_t> serials_;
};

std::size_t backlog_limit(const Edge& edge) {
    if (edge.when_full == WhenFull::drop_oldest) {
        return std::max<std::size_t>(edge.queue - LossyEdge::window(edge), 1);
    }
    return edge.when_full == WhenFull::latest ? 1 : 0;
}

LossyEdge::LossyEdge(const LinkContext& links, const Edge& edge)
    : links_(links),
      edge_(edge),
      backlog_limit_(backlog_limit(edge)),
      space_(0, edge.buffer),
      serials_(window(edge)) {}

std::uint32_t LossyEdge::window(const Edge& edge) {
    if (edge.when_full == WhenFull::drop_oldest) {
        return std::clamp(edge.queue / 4, 1U, 16U);
    }
    return edge.when_full == WhenFull::latest ? 1 : edge.queue;
}

std::size_t LossyEdge::room(const Peer& peer) const {
    return peer.connected() ? peer.credit() + backlog_limit_ - backlog_.size() : 0;
}

std::size_t LossyEdge::waiting() const {
    return backlog_.size() + static_cast<std::size_t>(std::ranges::count_if(
                                 streams_, [](const Stream& stream) { return stream.note.has_value(); }));
}

void LossyEdge::count(const Outcome& outcome) {
    links_.copies[outcome.edge * tallied_fates + static_cast<std::size_t>(outcome.fate)].add(outcome.count);
}

LossyEdge::Stream& LossyEdge::stream_of(const Batch& batch) {
    for (Stream& stream : streams_) {
        if (stream.origin.stream.id == batch.stream().id && stream.origin.branch == batch.branch()) {
            return stream;
        }
    }
    return streams_.emplace_back(Stream{{batch.stream(), batch.branch()}});
}

void LossyEdge::hold(const Batch& batch, Held& held) {
    held.bytes.resize(copy_size(batch));
    held.handle = copy_batch(batch, held.bytes, 0);
}

void LossyEdge::offer(Peer& peer, const Batch& batch) {
    Stream& stream = stream_of(batch);
    if (batch.is_unframed()) {
        // It is never queued, so it displaces neither frames nor totals. A reader detects its absence.
        try_send(peer, stream, batch);
        return;
    }
    if (batch.is_note()) {
        if (!try_send(peer, stream, batch) && (!stream.note || stream.note->handle.first < batch.first())) {
            hold(batch, stream.note.emplace());
        }
        return;
    }
    if (backlog_.empty() && try_send(peer, stream, batch)) {
        return;
    }
    if (!peer.connected() || backlog_limit_ == 0 || copy_size(batch) > edge_.buffer) {
        count({batch.size(), peer.index(), peer.connected() ? Fate::queue_full : Fate::receiver_gone});
        return;
    }
    while (backlog_.size() == backlog_limit_ || backlog_bytes_ + copy_size(batch) > edge_.buffer) {
        drop_oldest(peer, Fate::queue_full);
    }
    Waiting& waiting = backlog_.grow_back();
    waiting.stream = &stream;
    waiting.copy.bytes.swap(spare_);
    hold(batch, waiting.copy);
    backlog_bytes_ += waiting.copy.bytes.size();
}

void LossyEdge::drop_oldest(const Peer& peer, Fate fate) {
    count({backlog_.front().copy.handle.count, peer.index(), fate});
    pop_oldest();
}

void LossyEdge::pop_oldest() {
    std::vector<std::byte>& bytes = backlog_.front().copy.bytes;
    backlog_bytes_ -= bytes.size();
    spare_ = std::exchange(bytes, {});
    backlog_.pop_front();
}

bool LossyEdge::try_send(Peer& peer, Stream& stream, const Held& held) {
    return try_send(peer, stream, Batch(stream.origin.stream, stream.origin.branch, held.bytes, held.handle));
}

bool LossyEdge::try_send(Peer& peer, Stream& stream, const Batch& batch) {
    const ByteCount size = copy_size(batch);
    const std::optional<ByteCount> offset = peer.credit() != 0 ? space_.find(size) : std::nullopt;
    if (!offset) {
        return false;
    }
    if (!pool_) {
        pool_ = make_pool("copies", edge_.buffer, SharedMemory::Pages::on_demand);
    }
    if (!stream.origin.pool) {
        stream.origin.pool = pool_;
    }
    space_.take(size);
    Handle handle = copy_batch(batch, pool_->bytes(), *offset);
    handle.floor = stream.floor;
    // Each lossy edge is a separate branch, since each drops different frames. The edge's index is unique
    // enough, because a downlink has already given any stream from another node a local branch.
    const Ticket ticket = peer.send(handle, stream.origin, mix(stream.origin.branch, peer.index()));
    serials_[ticket] = first_serial_ + sent_.size();
    // A note may overtake the backlog, so its floor says nothing of the copies before it.
    sent_.push_back({&stream, batch.is_note() ? 0 : batch.floor(), space_.position(), batch.size()});
    return true;
}

std::size_t LossyEdge::reap(Peer& peer) {
    const std::size_t completed = peer.link().reap([this](Ticket ticket, std::span<const Outcome> outcomes) {
        if (std::ranges::any_of(outcomes,
                                [](const Outcome& outcome) { return outcome.fate >= Fate::voided; })) {
            return false;
        }
        for (const Outcome& outcome : outcomes) {
            count(outcome);
        }
        sent_[serials_[ticket] - first_serial_].done = true;
        return true;
    });
    for (; !sent_.empty() && sent_.front().done; ++first_serial_) {
        const Sent& oldest = sent_.front();
        oldest.stream->floor = std::max(oldest.stream->floor, oldest.floor);
        space_.release_to(oldest.space_position);
        sent_.pop_front();
    }
    return completed;
}

bool LossyEdge::poll(Peer& peer) {
    if (!peer.connected()) {
        return false;
    }
    std::size_t moved = reap(peer);
    for (Stream& stream : streams_) {
        if (stream.note && try_send(peer, stream, *stream.note)) {
            stream.note.reset();
            ++moved;
        }
    }
    for (; !backlog_.empty() && try_send(peer, *backlog_.front().stream, backlog_.front().copy); ++moved) {
        pop_oldest();
    }
    peer.check_fault();
    return moved != 0;
}

void LossyEdge::abandon(Peer& peer) {
    if (peer.connected()) {
        reap(peer);
        peer.disconnect();
    }
    for (; !sent_.empty(); ++first_serial_) {
        count({sent_.front().done ? 0 : sent_.front().frames, peer.index(), Fate::receiver_gone});
        sent_.pop_front();
    }
    while (!backlog_.empty()) {
        drop_oldest(peer, Fate::receiver_gone);
    }
    for (Stream& stream : streams_) {
        stream.origin.pool.reset();
    }
    pool_.reset();
    space_ = FifoSpace(0, edge_.buffer);
}

class LossyLane final : public Lane {
public:
    LossyLane(const LinkContext& links, std::span<const EdgeIndex> edges, PendingBatches& pending)
        : pending_(pending) {
        for (const EdgeIndex index : edges) {
            const Edge& edge = links.topology.edges[index];
            const auto on_gone = [this, at = peers_.size()] { edges_[at]->abandon(*peers_[at]); };
            peers_.push_back(std::make_unique<Peer>(links, index, LossyEdge::window(edge), on_gone));
            edges_.push_back(std::make_unique<LossyEdge>(links, edge));
        }
    }

    bool ready() const override { return true; }

    void send(PendingId id, const Batch& batch) override {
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
        pending_.add(id, {batch.size(), peers_[at]->index(), Fate::offered});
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
                                      PendingBatches& pending) {
    return std::make_unique<LossyLane>(links, edges, pending);
}

}  // namespace weir::transport
