#include "transport/protocol/session_endpoint.h"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <unordered_map>

#include "core/containers.h"
#include "core/error.h"
#include "core/text.h"
#include "transport/channel/zeromq/monitor.h"
#include "transport/protocol/connections.h"
#include "transport/protocol/wire.h"

namespace weir::transport {
namespace {

using namespace protocol;

using Kind = SessionEndpoint::Event::Kind;

constexpr ByteCount most_weight = 32 * mib;

ByteCount weight_of(const Presence& presence) {
    return sizeof(SessionEndpoint::Peer) + presence.name.size() + presence.group.size() +
           presence.advert.size();
}

/// The events that a SessionEndpoint's owner has not taken yet, and the peers that the owner knows of so far.
class Inbox {
public:
    struct Added {
        std::size_t oversized = 0;
        bool damaged = false;
    };

    explicit Inbox(SocketContext context) : context_(std::move(context)) {}

    /// The peer must stay at the same address until it is passed to add_parting().
    void add_join(SessionEndpoint::Peer& peer) { add(Kind::joined, peer, weight_of(peer.presence)); }

    void add_advert(SessionEndpoint::Peer& peer, std::string_view advert) {
        add(Kind::changed, peer, advert.size()).head = advert;
    }

    /// Adds the messages of a `data` message, up to the first that is damaged.
    Added add_batch(SessionEndpoint::Peer& peer, std::span<const Part> frames, ByteCount longest_message) {
        Added added;
        for (BatchReader reader(frames); !reader.done();) {
            if (!reader.next(read_.head, read_.parts)) {
                read_.parts.clear();
                added.damaged = true;
                break;
            }
            ByteCount size = 0;
            for (const Part& part : read_.parts) {
                size += part.size();
            }
            const bool oversized = size > longest_message;
            if (oversized) {
                read_.parts.clear();
                size = 0;
                ++added.oversized;
            }
            Item& item =
                add(Kind::message, peer, size + read_.head.size() + read_.parts.size() * sizeof(Part));
            item.oversized = oversized;
            item.head.swap(read_.head);
            item.parts.swap(read_.parts);
        }
        return added;
    }

    void add_parting(std::unique_ptr<SessionEndpoint::Peer> peer, DisconnectReason disconnect_reason) {
        Item& item = add(Kind::parted, *peer, 0);
        item.disconnect_reason = disconnect_reason;
        item.parted = std::move(peer);
    }

    bool empty() const { return items_.empty(); }
    /// Whether the caller should stop reading for now.
    bool is_full() const { return weight_ >= most_weight; }

    /// These behave like the SessionEndpoint functions of the same names.
    bool next(SessionEndpoint::Event& event) {
        if (items_.empty()) {
            return false;
        }
        Item& item = items_.front();
        if (item.kind != Kind::message) {
            apply(item);
        }
        event.kind = item.kind;
        event.peer = item.peer;
        event.disconnect_reason = item.disconnect_reason;
        event.oversized = item.oversized;
        // Swap, so that the buffers are reused.
        event.head.swap(item.head);
        event.message.parts.clear();
        event.message.parts.swap(item.parts);
        event.message.publication = item.peer->id;
        weight_ -= item.weight;
        items_.pop_front();
        return true;
    }

    std::span<const SessionEndpoint::Peer* const> peers() const { return peers_; }

    const SessionEndpoint::Peer* find(PeerId id) const {
        const auto found = by_id_.find(id);
        return found == by_id_.end() ? nullptr : found->second;
    }

private:
    struct Item {
        SessionEndpoint::Event::Kind kind{};
        DisconnectReason disconnect_reason{};
        bool oversized = false;
        SessionEndpoint::Peer* peer = nullptr;
        /// The message's head, or the new advert.
        std::string head;
        std::vector<Part> parts;
        /// The memory that removing this item frees.
        ByteCount weight = 0;
        std::unique_ptr<SessionEndpoint::Peer> parted;
    };

    Item& add(SessionEndpoint::Event::Kind kind, SessionEndpoint::Peer& peer, ByteCount weight) {
        Item& item = items_.grow_back();
        item.kind = kind;
        item.oversized = false;
        item.peer = &peer;
        item.head.clear();
        item.weight = sizeof item + weight;
        weight_ += item.weight;
        return item;
    }

    void apply(Item& item) {
        Presence& presence = item.peer->presence;
        SocketEvent event{.peer = presence.name, .group = presence.group, .capacity = presence.capacity};
        if (item.kind == Kind::joined) {
            peers_.push_back(item.peer);
            by_id_[item.peer->id] = item.peer;
        } else if (item.kind == Kind::changed) {
            presence.advert = std::exchange(item.head, {});
            event.kind = SocketEvent::Kind::advert;
        } else {
            std::erase(peers_, item.peer);
            by_id_.erase(item.peer->id);
            parted_ = std::move(item.parted);
            event.kind = item.disconnect_reason == DisconnectReason::left ? SocketEvent::Kind::disconnect
                                                                          : SocketEvent::Kind::silent;
            event.text =
                item.disconnect_reason == DisconnectReason::broken ? "messages were lost on the way" : "";
        }
        event.advert = presence.advert;
        context_.counters.peers.set(peers_.size());
        if (context_.on_event) {
            context_.on_event(event);
        }
    }

    SocketContext context_;
    Queue<Item> items_;
    ByteCount weight_ = 0;
    /// A message that is being read.
    Item read_;
    std::vector<const SessionEndpoint::Peer*> peers_;
    std::unordered_map<PeerId, const SessionEndpoint::Peer*> by_id_;
    /// The last peer that disconnected. Its Event still points to it.
    std::unique_ptr<SessionEndpoint::Peer> parted_;
};

/// The most wire messages that one call reads, so that a flood cannot block the caller.
constexpr int most_reads = 256;

/// An endpoint that there is a route to, and the session with it.
struct Remote {
    std::uint64_t endpoint = 0;
    /// Messages use the first route for as long as it exists, so that they stay in order.
    std::vector<Connection*> routes;
    /// The name is empty until claim_name() has granted it.
    Presence presence;
    /// Null without a session.
    std::unique_ptr<SessionEndpoint::Peer> peer;
    std::uint64_t epoch = random_id();
    std::uint64_t echo = 0;
    std::uint64_t sent = 0;
    std::uint64_t received = 0;
    BatchWriter batch;
    Instant heard{};
    /// Since when it has been claiming a name that another endpoint holds.
    Instant clashes_since = never;
    bool has_left = false;
    /// If set, no session starts before the next heartbeat, because the fault that ended the last may recur.
    bool rests = false;
};

std::string text_key(const SocketConfig& config, std::string_view key, std::size_t longest) {
    const Value& value = config.keys[key];
    std::string text = value.is_null() ? "" : value.as_text();
    if (text.size() > longest) {
        value.fail(fmt::format("'{}' has {} bytes, and may have {}", key, text.size(), longest));
    }
    return text;
}

Presence presence_of(const SocketConfig& config, std::uint64_t id) {
    Presence self{.name = text_key(config, "peer_name", longest_name),
                  .group = text_key(config, "group", longest_name),
                  .type = config.type,
                  .capacity = config.rcv_buf_size,
                  .advert = text_key(config, "advert", longest_advert)};
    if (self.name.empty()) {
        std::array<char, 256> host{};
        ::gethostname(host.data(), host.size() - 1);
        // The random suffix is needed because containers may share a host name, identity and process id.
        self.name = fmt::format("{}/{:.512}/{}-{:06x}", host.data(), config.identity, ::getpid(), id >> 40U);
    }
    return self;
}

}  // namespace

class SessionEndpoint::State final : Connections::Listener {
public:
    State(const zeromq::ZmqContext& zmq, const SocketContext& context)
        : self(presence_of(context.config, id_)),
          inbox(context),
          connections(zmq, context, id_, self.type, *this),
          longest_message_(context.config.max_message_size) {}

    void send(PeerId to, std::string_view head, std::span<const Part> parts) {
        const auto found = sessions_.find(to);
        if (found == sessions_.end() || leaving_) {
            return;
        }
        Remote& remote = *found->second;
        if (remote.batch.empty()) {
            unflushed_.push_back(to);
        }
        while (!remote.batch.add(head, parts)) {
            flush(remote);
        }
        if (remote.batch.is_full()) {
            flush(remote);
        }
    }

    void flush() {
        for (const PeerId id : unflushed_) {
            if (const auto found = sessions_.find(id); found != sessions_.end()) {
                flush(*found->second);
            }
        }
        unflushed_.clear();
    }

    void reset(PeerId id) {
        if (const auto found = sessions_.find(id); found != sessions_.end()) {
            restart(*found->second);
        }
    }

    void leave() {
        flush();
        if (!std::exchange(leaving_, true)) {
            for (const auto& [id, remote] : sessions_) {
                say(*remote, WireKind::bye);
                ++remote->sent;
            }
        }
    }

    bool has_left() const { return leaving_ && sessions_.empty(); }

    void beat_all() {
        for (auto& [endpoint, remote] : remotes_) {
            remote.rests = false;
            if (remote.peer || may_start(remote)) {
                beat(remote);
            }
        }
    }

    /// Returns whether it read all available input.
    bool poll() {
        flush();
        if (connections.tend()) {
            beat_all();
        }
        for (int i = 0; i < most_reads && !inbox.is_full(); ++i) {
            if (!connections.read()) {
                return true;
            }
            // Reading far ahead would delay the owner's replies, and so slow the sender.
            if (!inbox.empty()) {
                break;
            }
        }
        return false;
    }

private:
    const std::uint64_t id_ = random_id();

public:
    Presence self;
    Inbox inbox;
    Connections connections;

private:
    WireHeader header_for(const Remote& remote, WireKind kind) const {
        return {.kind = kind,
                .source = id_,
                .destination = remote.endpoint,
                .epoch = remote.epoch,
                .echo = remote.echo,
                .sequence = remote.sent};
    }

    void say(Remote& remote, WireKind kind, std::string_view body = {}) {
        connections.send(*remote.routes.front(), header_for(remote, kind), body);
    }

    void beat(Remote& remote) { say(remote, WireKind::beat, write_presence(self)); }

    void flush(Remote& remote) {
        if (!remote.batch.empty()) {
            connections.send(*remote.routes.front(), remote.batch.finish(header_for(remote, WireKind::data)));
            remote.batch.clear();
            ++remote.sent;
        }
    }

    bool may_start(const Remote& remote) const {
        return !leaving_ && !remote.has_left && remote.clashes_since == never;
    }

    void start(Remote& remote) {
        remote.peer = std::make_unique<Peer>(Peer{zeromq::new_publication(), remote.endpoint, remote.presence,
                                                  remote.routes.front()->place, remote.heard});
        sessions_[remote.peer->id] = &remote;
        inbox.add_join(*remote.peer);
    }

    void end(Remote& remote, DisconnectReason disconnect_reason) {
        if (remote.peer) {
            sessions_.erase(remote.peer->id);
            inbox.add_parting(std::move(remote.peer), disconnect_reason);
        }
        remote.batch = {};
        remote.sent = remote.received = 0;
        remote.has_left = remote.has_left || disconnect_reason == DisconnectReason::left;
        if (!remote.has_left) {
            remote.epoch = random_id();
        }
    }

    /// A beat with a new epoch ends the session at the other end too.
    void restart(Remote& remote) {
        end(remote, DisconnectReason::broken);
        beat(remote);
    }

    void met(Connection& connection) override {
        if (!connection.is_proxy()) {
            add_route(connection, connection.id);
        }
    }

    void lost(Connection& connection) override {
        for (auto each = remotes_.begin(); each != remotes_.end();) {
            remove_route(connection, (each++)->second);
        }
    }

    void routed(Connection& proxy, std::uint64_t endpoint, const HelloBody* hello) override {
        if (hello != nullptr && hello->type && are_partners(*hello->type, self.type)) {
            add_route(proxy, endpoint);
        } else if (const auto found = remotes_.find(endpoint); found != remotes_.end()) {
            remove_route(proxy, found->second);
        }
    }

    void add_route(Connection& via, std::uint64_t endpoint) {
        if (endpoint == id_) {
            return;
        }
        if (remotes_.size() == most_endpoints && !remotes_.contains(endpoint)) {
            return connections.rejections().refused(via.address, "there are too many peers", endpoint);
        }
        Remote& remote = remotes_[endpoint];
        remote.endpoint = endpoint;
        if (std::ranges::count(remote.routes, &via) == 0) {
            remote.routes.push_back(&via);
            ++via.endpoints;
        }
        // A repeated route has changed beyond the proxy. The beat's sequence number reveals any loss.
        if (remote.routes.front() == &via && (remote.peer || may_start(remote))) {
            beat(remote);
        }
    }

    void remove_route(Connection& via, Remote& remote) {
        const bool was_in_use = remote.routes.front() == &via;
        via.endpoints -= std::erase(remote.routes, &via);
        if (!was_in_use) {
            return;
        }
        // A session never moves between direct connections, since the other may merely claim the same id.
        if (remote.routes.empty() || !via.is_proxy()) {
            end(remote, DisconnectReason::silent);
        }
        if (remote.routes.empty()) {
            release_name(remote);
            remotes_.erase(std::uint64_t{remote.endpoint});
        } else if (remote.peer || may_start(remote)) {
            beat(remote);
        }
    }

    void release_name(Remote& remote) {
        if (names_.erase(std::exchange(remote.presence.name, {})) == 0 || leaving_) {
            return;
        }
        for (auto& [endpoint, other] : remotes_) {
            if (other.clashes_since != never && !other.routes.empty()) {
                beat(other);
            }
        }
    }

    /// The first endpoint to claim a name holds it for as long as it is reachable.
    bool claim_name(Remote& remote, const Presence& presence) {
        const auto holder = names_.find(presence.name);
        if (holder == names_.end() && presence.name != self.name) {
            names_[presence.name] = &remote;
            remote.presence = presence;
            remote.clashes_since = never;
            return true;
        }
        remote.clashes_since = std::min(remote.clashes_since, remote.heard);
        // Refuse only once the holder has been heard again. Until then this may be the holder, restarted.
        if (holder == names_.end() || holder->second->heard > remote.clashes_since) {
            connections.rejections().refused(
                presence.name, fmt::format("another endpoint has the name {}", in_quotes(presence.name)),
                remote.endpoint);
        }
        return false;
    }

    void take(Connection& from, const WireHeader& header, std::span<const Part> frames) override {
        const auto found = remotes_.find(header.source);
        if (header.destination != id_ || found == remotes_.end()) {
            return;
        }
        Remote& remote = found->second;
        const bool is_current = header.echo == remote.epoch && header.epoch == remote.echo;
        if (remote.has_left) {
            if (is_current && header.kind == WireKind::beat) {
                say(remote, WireKind::farewell);
            }
        } else if (header.kind == WireKind::beat) {
            take_beat(from, remote, header, frames[0].bytes().subspan(sizeof header));
        } else if (remote.peer && is_current) {
            take_in_session(remote, header, frames);
        }
    }

    void take_beat(const Connection& from, Remote& remote, const WireHeader& header, ByteView body) {
        Presence presence;
        if (!read_presence(body, presence) || !are_partners(presence.type, self.type) || header.epoch == 0) {
            return connections.rejections().malformed(from.address, "its presence is damaged");
        }
        const bool knows_us = header.echo == remote.epoch;
        if (remote.peer && !knows_us) {
            // The beat is stale or forged, or the peer has forgotten us. Its reply will show which.
            if (header.epoch != remote.echo) {
                beat(remote);
            }
            return;
        }
        remote.heard = now();
        if (!remote.peer) {
            shake_hands(remote, header, presence);
        } else if (header.epoch != remote.echo || header.sequence != remote.received) {
            remote.echo = header.epoch;
            restart(remote);
        } else {
            remote.peer->heard = remote.heard;
            if (presence.advert != remote.presence.advert) {
                remote.presence.advert = presence.advert;
                inbox.add_advert(*remote.peer, presence.advert);
            }
        }
    }

    void shake_hands(Remote& remote, const WireHeader& header, const Presence& presence) {
        const bool knows_us = header.echo == remote.epoch;
        if (leaving_) {
            // The peer may already have started its side of the session.
            if (knows_us) {
                remote.echo = header.epoch;
                say(remote, WireKind::bye);
            }
            return;
        }
        if (remote.rests || (remote.presence.name.empty() && !claim_name(remote, presence))) {
            return;
        }
        remote.presence.advert = presence.advert;
        remote.echo = header.epoch;
        if (knows_us && header.sequence != 0) {
            return restart(remote);
        }
        if (knows_us) {
            start(remote);
        }
        beat(remote);
    }

    void take_in_session(Remote& remote, const WireHeader& header, std::span<const Part> frames) {
        if (header.kind == WireKind::farewell) {
            if (leaving_) {
                end(remote, DisconnectReason::left);
            }
        } else if (header.sequence != remote.received++) {
            restart(remote);
        } else if (header.kind == WireKind::bye) {
            flush(remote);
            say(remote, WireKind::farewell);
            end(remote, DisconnectReason::left);
            release_name(remote);
        } else {
            take_batch(remote, frames);
        }
    }

    void take_batch(Remote& remote, std::span<const Part> frames) {
        const Inbox::Added added = inbox.add_batch(*remote.peer, frames, longest_message_);
        for (std::size_t left = added.oversized; left != 0; --left) {
            connections.rejections().oversized(remote.presence.name);
        }
        if (added.damaged) {
            connections.rejections().malformed(remote.presence.name, "its batch is damaged");
            restart(remote);
            remote.rests = true;
        }
    }

    ByteCount longest_message_;
    std::unordered_map<std::uint64_t, Remote> remotes_;
    std::unordered_map<PeerId, Remote*> sessions_;
    std::map<std::string, Remote*> names_;
    std::vector<PeerId> unflushed_;
    bool leaving_ = false;
};

SessionEndpoint::SessionEndpoint(const zeromq::ZmqContext& zmq, const SocketContext& context)
    : state_(std::make_unique<State>(zmq, context)) {}

SessionEndpoint::~SessionEndpoint() = default;

void SessionEndpoint::bind() {
    state_->connections.bind();
}

bool SessionEndpoint::connect() {
    return state_->connections.connect();
}

std::span<const SessionEndpoint::Peer* const> SessionEndpoint::peers() const {
    return state_->inbox.peers();
}

const SessionEndpoint::Peer* SessionEndpoint::find(PeerId id) const {
    return state_->inbox.find(id);
}

const Presence& SessionEndpoint::self() const {
    return state_->self;
}

void SessionEndpoint::set_advert(std::string advert) {
    if (advert.size() > longest_advert) {
        throw Error(fmt::format("the advert has {} bytes, and may have {}", advert.size(), longest_advert));
    }
    if (advert != state_->self.advert) {
        state_->flush();
        state_->self.advert = std::move(advert);
        state_->beat_all();
    }
}

void SessionEndpoint::send(PeerId to, std::string_view head, std::span<const Part> parts) {
    state_->send(to, head, parts);
}

void SessionEndpoint::flush() {
    state_->flush();
}

bool SessionEndpoint::next(Event& event) {
    for (int i = 0; i < most_reads && state_->inbox.empty() && state_->connections.read(); ++i) {
    }
    return state_->inbox.next(event);
}

void SessionEndpoint::reset(PeerId peer) {
    state_->reset(peer);
}

void SessionEndpoint::leave() {
    state_->leave();
}

bool SessionEndpoint::has_left() const {
    return state_->has_left();
}

void SessionEndpoint::poll() {
    state_->poll();
}

bool SessionEndpoint::prepare_to_sleep() {
    return state_->poll() && state_->inbox.empty();
}

int SessionEndpoint::fd() const {
    return state_->connections.fd();
}

Instant SessionEndpoint::deadline() const {
    return state_->connections.deadline();
}

void say_goodbye(SessionEndpoint& endpoint, Timeout patience, const std::function<void()>& take_event) {
    const Instant end = patience ? now() + *patience : never;
    endpoint.leave();
    for (endpoint.poll(); !endpoint.has_left() && now() < end; endpoint.poll()) {
        take_event();
        if (!endpoint.has_left() && endpoint.prepare_to_sleep()) {
            pollfd item{endpoint.fd(), POLLIN, 0};
            ::poll(&item, 1, 2);
        }
    }
}

}  // namespace weir::transport
