#include "transport/link/outputs.h"

#include <algorithm>
#include <list>

#include "core/checksums.h"
#include "core/containers.h"
#include "core/error.h"

namespace weir::transport {
namespace {

/// How long a receiver that has returned frames gets no more.
constexpr Duration rest_time = 1s;

/// A lane whose `when_full` is `block`. It loses no frame, even if a receiver dies. A non-zero `tag` is mixed
/// into the branch of everything that it sends.
class BlockingLane final : public Lane {
public:
    BlockingLane(const LinkContext& links, std::span<const EdgeIndex> edges, PendingBatches& pending,
                 std::uint64_t tag)
        : waiter_(links.waiter), pending_(pending), tag_(tag), in_turn_(links.deterministic) {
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

    void send(PendingId id, const Batch& batch) override {
        const Part part{batch.handle(), id};
        if (is_bound(part.handle)) {
            const std::size_t chosen = batch.is_note() ? 0 : turn_++ % peers_.size();
            for (std::size_t at = 0; at < peers_.size(); ++at) {
                pending_.hold(id);
                bound_[at].push_back(batch.is_note() || at == chosen ? part
                                                                     : Part{batch.tick().handle(), id});
                send_bound(at);
            }
            return;
        }
        pending_.hold(id);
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
        PendingId id = 0;
    };

    /// The batches that a dead receiver had open. Processes downstream may still be reading their frames.
    struct Lease {
        Fd pipe;
        Waiter::Watch watch;
        std::vector<PendingId> batches;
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
        const bool may_go = room(at) != 0 || stranded() || in_turn_ || pending_.origin(part.id).retired();
        return may_go && try_send(at, part);
    }

    bool try_send(std::size_t at, const Part& part) {
        Peer& peer = *peers_[at];
        const Origin& origin = pending_.origin(part.id);
        if (origin.retired() || (peer.given_up() && (is_bound(part.handle) || stranded()))) {
            const Fate fate = origin.retired() ? Fate::voided : Fate::receiver_gone;
            pending_.add(part.id, {part.handle.count, peer.index(), fate});
            pending_.release(part.id);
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
            const PendingId id = sent_[at][ticket].id;
            if (outcomes.back().fate == Fate::returned) {
                return take_back(at, sent_[at][ticket], outcomes);
            }
            for (const Outcome& outcome : outcomes) {
                if (outcome.fate == Fate::returned ||
                    (outcome.fate == Fate::voided && !pending_.origin(id).retired())) {
                    return false;
                }
            }
            for (const Outcome& outcome : outcomes) {
                pending_.add(id, outcome);
            }
            pending_.release(id);
            return true;
        });
    }

    /// Handles a receiver that stored only the first frames of `part`, if any. The rest are queued for any
    /// receiver with room. Returns false if the outcomes are invalid.
    bool take_back(std::size_t at, Part part, std::span<const Outcome> outcomes) {
        const Outcome& stored = outcomes.front();
        const EdgeIndex edge = peers_[at]->index();
        const std::uint32_t rest = outcomes.back().count;
        if (outcomes.size() != 3 || stored.fate != Fate::delivered || stored.edge != edge ||
            outcomes[1].fate != Fate::hits_kept || outcomes.back().edge != edge ||
            (stored.count != 0 && (rest == 0 || part.handle.kind == HandleKind::packed))) {
            return false;
        }
        if (stored.count != 0) {
            pending_.add(part.id, stored);
            pending_.add(part.id, outcomes[1]);
            // A retired origin has no pool to read, and only the count of its frames still matters.
            const Origin& origin = pending_.origin(part.id);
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
            pending_.hold(part.id);
            lease->batches.push_back(part.id);
            (is_bound(part.handle) ? bound_[at] : backlog_).push_front(part);
        }
        // Wait only for the last write end to close. Bytes written to the pipe must not end the lease.
        lease->watch = waiter_.watch(
            lease->pipe.get(), [this, lease] { end_lease(lease); }, POLLHUP);
    }

    void end_lease(std::list<Lease>::iterator lease) {
        for (const PendingId id : lease->batches) {
            pending_.release(id);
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

/// The tag depends only on where the lane leads. A frame that is resent through another `push` worker
/// therefore arrives on the same branch as before.
std::uint64_t lane_tag(const Topology& topology, std::span<const EdgeIndex> edges) {
    std::uint64_t tag = 1;
    for (const EdgeIndex edge : edges) {
        tag += std::uint64_t{crc32c(text_bytes(topology.devices[topology.edges[edge].to].name))} << 8U;
        // One sender may feed both inputs of a device.
        tag += topology.edges[edge].side ? 2 : 0;
    }
    return tag;
}

}  // namespace

Peer::Peer(const LinkContext& links, EdgeIndex edge, std::uint32_t credit, std::function<void()> on_gone)
    : links_(links),
      index_(edge),
      credit_(credit),
      on_gone_(std::move(on_gone)),
      counters_(links.out_sockets[links.topology.edges[edge].out_index]) {}

void Peer::connect(Fd socket, ConnectionId connection) {
    if (link_) {
        on_gone_();
    }
    link_.emplace(std::move(socket), LinkSender::Settings{credit_, index_, links_.topology.edges.size()});
    connection_ = connection;
    bell_watch_ = links_.waiter.watch(link_->bell_fd(), [this] { link_->clear_bell(); });
    socket_watch_ = links_.waiter.watch(link_->socket_fd(), [this] {
        MessageSocket::Message message;
        if (MessageSocket(Fd::copy_of(link_->socket_fd())).receive(message) == MessageSocket::Result::done) {
            links_.on_fault(connection_, "it wrote to the link's socket");
        }
        on_gone_();
    });
}

void Peer::give_up() {
    if (link_) {
        on_gone_();
    }
    given_up_ = true;
}

Fd Peer::disconnect() {
    socket_watch_.reset();
    bell_watch_.reset();
    Fd lease = link_->close();
    link_.reset();
    attached_.clear();
    recent_ = {};
    return lease;
}

std::uint32_t Peer::attach(const Origin& origin, std::uint64_t branch) {
    const auto found = std::ranges::find(attached_, &origin, &Attachment::first);
    recent_ =
        found != attached_.end() ? *found : attached_.emplace_back(&origin, link_->attach(origin, branch));
    return recent_.second;
}

void Peer::retire(const Origin& origin) {
    const auto found = std::ranges::find(attached_, &origin, &Attachment::first);
    if (found != attached_.end()) {
        link_->retire(found->second);
        attached_.erase(found);
        recent_ = {};
    }
}

Outputs::Outputs(const LinkContext& links, BatchListener& listener) : links_(links), pending_(listener) {
    const Topology& topology = links.topology;
    std::vector<std::vector<EdgeIndex>> lanes;
    for (std::size_t index = 0; index < topology.edges.size(); ++index) {
        const Edge& edge = topology.edges[index];
        if (edge.from == links.self) {
            lanes.resize(std::max<std::size_t>(lanes.size(), edge.lane + 1U));
            lanes[edge.lane].push_back(static_cast<EdgeIndex>(index));
            sockets_ = std::max<std::size_t>(sockets_, edge.out_index + 1U);
        }
    }
    const auto is_lossy = [&](const std::vector<EdgeIndex>& lane) {
        return topology.edges[lane.at(0)].lossy();
    };
    const bool forks = std::ranges::count_if(lanes, std::not_fn(is_lossy)) > 1;
    for (const std::vector<EdgeIndex>& lane : lanes) {
        lanes_.push_back(is_lossy(lane) ? make_lossy_lane(links, lane, pending_)
                                        : std::make_unique<BlockingLane>(
                                              links, lane, pending_, forks ? lane_tag(topology, lane) : 0));
    }
}

template <class Action>
void Outputs::for_each_link(Action action) {
    for (const auto& lane : lanes_) {
        for (const auto& peer : lane->peers()) {
            if (peer->connected()) {
                action(peer->link());
            }
        }
    }
}

Peer& Outputs::peer_on(EdgeIndex edge) {
    const auto& peers = lanes_.at(links_.topology.edges.at(edge).lane)->peers();
    const auto found = std::ranges::find(peers, edge, &Peer::index);
    if (found == peers.end()) {
        throw Error("edge " + std::to_string(edge) + " does not start at this device");
    }
    return **found;
}

void Outputs::connect(EdgeIndex edge, Fd socket, ConnectionId connection) {
    peer_on(edge).connect(std::move(socket), connection);
}

bool Outputs::poll() {
    bool moved = false;
    for (const auto& lane : lanes_) {
        moved |= lane->poll();
    }
    for_each_link([](LinkSender& link) { link.flush(); });
    if (moved && finishing_since_ != never) {
        last_moved_ = now();
    }
    return moved;
}

void Outputs::retire(const Origin& origin) {
    for (const auto& lane : lanes_) {
        lane->retire(origin);
    }
}

void Outputs::announce(LinkState state, Instant time) {
    std::array<std::uint32_t, max_sockets> peers{};
    std::array<std::uint64_t, max_sockets> depths{};
    std::uint64_t blocked = 0;
    // While one blocking lane is out of credit, no lane gets more frames. All receivers should then hurry.
    state.starved |= !ready();
    state.stalled |= !ready();
    for (const auto& lane : lanes_) {
        const std::size_t socket = lane->peers().front()->edge().out_index;
        const LinkState told{state.draining && lane->waiting() == 0, state.starved || lane->starved(),
                             state.stalled};
        blocked |= lane->ready() ? 0 : std::uint64_t{1} << socket;
        depths[socket] += lane->waiting();
        for (const auto& peer : lane->peers()) {
            if (peer->connected()) {
                peer->link().set_state(told);
                ++peers[socket];
                depths[socket] += peer->open();
            }
        }
    }
    for (std::size_t socket = 0; socket < sockets_; ++socket) {
        SocketCounters& counters = links_.out_sockets[socket];
        counters.peers.set(peers[socket]);
        counters.queue_depth.set(depths[socket]);
        if ((blocked_ >> socket & 1U) != 0) {
            counters.blocked.add(static_cast<std::uint64_t>(Duration(time - announced_).count()));
        }
    }
    blocked_ = blocked;
    announced_ = time;
}

bool Outputs::prepare_to_sleep() {
    bool idle = true;
    for_each_link([&](LinkSender& link) { idle &= link.prepare_to_sleep(); });
    return idle;
}

void Outputs::wake_up() {
    for_each_link([](LinkSender& link) { link.wake_up(); });
}

bool Outputs::finish(Instant time) {
    if (!pending_.all_done()) {
        return false;
    }
    finishing_since_ = std::min(finishing_since_, time);
    const Instant patience = std::min(std::max(finishing_since_, last_moved_) + 2s, finishing_since_ + 10s);
    bool open = std::ranges::any_of(lanes_, [](const auto& lane) { return lane->waiting() != 0; });
    for_each_link([&](const LinkSender& link) { open |= link.open() != 0; });
    if (open && time < patience) {
        return false;
    }
    for (const auto& lane : lanes_) {
        lane->abandon_copies();
    }
    return true;
}

void Outputs::give_up_absent() {
    for (const auto& lane : lanes_) {
        for (const auto& peer : lane->peers()) {
            if (!peer->connected()) {
                peer->give_up();
            }
        }
    }
}

}  // namespace weir::transport
