#include "transport/link/outputs.h"

#include <algorithm>

#include "core/checksums.h"
#include "core/error.h"

namespace weir::transport {
namespace {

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
        lanes_.push_back(
            is_lossy(lane) ? make_lossy_lane(links, lane, pending_)
                           : make_blocking_lane(links, lane, pending_, forks ? lane_tag(topology, lane) : 0));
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
