#include "transport/channel/shmem/socket_base.h"

#include <fmt/core.h>

#include <algorithm>

#include "transport/channel/shmem/layout.h"

namespace weir::transport::shmem {
namespace {

/// One call drops at most this many messages, so that a flood cannot block the caller.
constexpr std::size_t drops_in_a_call = 1024;

}  // namespace

ShmemSocket::ShmemSocket(const SocketContext& context, ShmemArena& arena)
    : config_(context.config),
      counters_(context.counters),
      peers_(
          context, arena, [this](ShmemPeer& peer) { on_join(peer); },
          [this](ShmemPeer& peer) { on_leave(peer); }),
      arena_(arena),
      outgoing_(arena) {}

Socket::Sent ShmemSocket::try_send(const Message& message) {
    if (!can_send(config_.type)) {
        return Sent::refused;
    }
    ShmemPeer* const peer = next_with_room();
    if (peer == nullptr) {
        return Sent::again;
    }
    send(*peer, message.parts);
    return Sent::done;
}

bool ShmemSocket::has_room(ShmemPeer& peer) {
    ShmemOutlet& outlet = *peer.outlet;
    outlet.advance();
    const bool room = outlet.has_room();
    if (room) {
        peer.congested = peer.congested && !outlet.half_empty();
    } else if (!std::exchange(peer.congested, true)) {
        peers_.context().tell(SocketEvent::Kind::congestion, peer.identity.text());
    }
    return room;
}

ShmemPeer* ShmemSocket::next_with_room() {
    const std::vector<ShmemPeer*>& takers = peers_.takers();
    for (std::size_t tried = 0; tried < takers.size(); ++tried) {
        send_turn_ = send_turn_ < takers.size() ? send_turn_ : 0;
        ShmemPeer* const peer = takers[send_turn_++];
        if (has_room(*peer)) {
            return peer;
        }
    }
    return nullptr;
}

ShmemPeer* ShmemSocket::find_taker(std::uint64_t publication) const {
    const auto found = std::ranges::find(peers_.takers(), publication, &ShmemPeer::publication);
    return found == peers_.takers().end() ? nullptr : *found;
}

void ShmemSocket::send(ShmemPeer& peer, std::span<const Part> parts) {
    outgoing_.wrap(parts);
    peer.outlet->send(outgoing_);
    outgoing_.clear();
}

Socket::Sent ShmemSocket::send_or_drop(std::span<ShmemPeer* const> peers, std::span<const Part> parts) {
    if (blocks() && !std::ranges::all_of(peers, [this](ShmemPeer* peer) { return has_room(*peer); })) {
        return Sent::again;
    }
    outgoing_.wrap(parts);
    for (ShmemPeer* peer : peers) {
        if (blocks() || has_room(*peer)) {
            peer->outlet->send(outgoing_);
        } else {
            counters_.queue_full.add();
        }
    }
    outgoing_.clear();
    return Sent::done;
}

bool ShmemSocket::can_send_or_drop() const {
    return !blocks() || std::ranges::all_of(peers_.takers(),
                                            [](const ShmemPeer* peer) { return peer->outlet->has_room(); });
}

bool ShmemSocket::writable() {
    return std::ranges::any_of(peers_.takers(),
                               [](const ShmemPeer* peer) { return peer->outlet->has_room(); });
}

bool ShmemSocket::take(ShmemPeer& peer, Message& message) {
    using Taken = ShmemInlet::Taken;
    for (std::size_t drops = 0; drops < drops_in_a_call; ++drops) {
        message.parts.clear();
        const Taken taken = peer.inlet->take(message.parts);
        if (taken == Taken::nothing) {
            return false;
        }
        if (taken == Taken::malformed) {
            peers_.context().count_malformed(peer.identity.text(), "it is malformed");
        } else if (taken == Taken::oversized) {
            counters_.oversized.add();
            peers_.context().tell(
                SocketEvent::Kind::error, peer.identity.text(),
                fmt::format("dropped a message: it has more than {} bytes (max_message_size) or {} parts",
                            config_.max_message_size, max_parts));
        } else if (admit(peer, message)) {
            message.publication = peer.publication;
            return true;
        }
    }
    message.parts.clear();
    return false;
}

bool ShmemSocket::look_ahead() {
    const std::vector<ShmemPeer*>& givers = peers_.givers();
    for (std::size_t tried = 0; tried < givers.size() && next_.parts.empty(); ++tried) {
        receive_turn_ = receive_turn_ < givers.size() ? receive_turn_ : 0;
        take(*givers[receive_turn_++], next_);
    }
    return !next_.parts.empty();
}

bool ShmemSocket::try_receive(Message& message) {
    if (!readable()) {
        return false;
    }
    std::swap(message, next_);
    next_.parts.clear();
    return true;
}

Socket::Readiness ShmemSocket::poll() {
    const bool slept = std::exchange(asleep_, false);
    peers_.poll();
    arena_.sweep();
    std::size_t depth = 0;
    for (ShmemPeer* peer : peers_.takers()) {
        if (slept) {
            peer->outlet->link().wake_up();
        }
        peer->outlet->advance();
        depth += peer->outlet->depth();
    }
    counters_.queue_depth.set(can_send(config_.type) ? depth : 0);
    for (ShmemPeer* peer : peers_.givers()) {
        if (slept && peer->inlet->link().connected()) {
            peer->inlet->link().wake_up();
        }
        peer->inlet->flush();
    }
    return {.readable = readable(), .writable = writable()};
}

bool ShmemSocket::prepare_to_sleep(Readiness wanted) {
    asleep_ = true;
    if ((readable() && wanted.readable) || (wanted.writable && writable())) {
        return false;
    }
    bool quiet = true;
    for (ShmemPeer* peer : peers_.takers()) {
        if (wanted.writable || peer->outlet->waiting() != 0) {
            quiet = peer->outlet->link().prepare_to_sleep() && quiet;
        }
    }
    for (ShmemPeer* peer : peers_.givers()) {
        ShmemInlet& inlet = *peer->inlet;
        inlet.flush();
        if (next_.parts.empty() && inlet.link().connected()) {
            inlet.link().prepare_to_sleep();
            quiet = quiet && !inlet.has_more();
        }
        quiet = quiet && !inlet.link().closed();
    }
    return quiet;
}

Instant ShmemSocket::deadline() const {
    const bool backlog = std::ranges::any_of(
        peers_.givers(), [](ShmemPeer* peer) { return peer->inlet->link().has_backlog(); });
    return backlog ? std::min(peers_.deadline(), now() + 1ms) : peers_.deadline();
}

bool ShmemSocket::flushed() const {
    return !can_send(config_.type) || std::ranges::all_of(peers_.takers(), [](const ShmemPeer* peer) {
        return peer->outlet->waiting() == 0;
    });
}

}  // namespace weir::transport::shmem
