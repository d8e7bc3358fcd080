#include "transport/channel/shmem/peers.h"

#include <sys/socket.h>

#include <algorithm>

#include "core/log.h"
#include "transport/channel/shmem/layout.h"
#include "transport/channel/shmem/rendezvous.h"

namespace weir::transport::shmem {
namespace {

using Stage = ShmemPeer::Stage;
using Kind = SocketEvent::Kind;

constexpr Duration shortest_pause = 2ms;
constexpr Duration longest_pause = 100ms;
constexpr Duration pause_after_refusal = 1s;

// Subscriptions flow upstream, so every type but push and pull needs a link in each direction.
bool has_inlet(SocketType type) {
    return type != SocketType::push;
}

bool has_outlet(SocketType type) {
    return type != SocketType::pull;
}

std::uint32_t link_credit(std::uint32_t sender, std::uint32_t receiver) {
    return std::min({sender == 0 ? max_queue : sender, receiver == 0 ? max_queue : receiver, max_queue});
}

std::uint64_t next_publication() {
    static std::atomic<std::uint64_t> last{0};
    return ++last;
}

std::string with_text(const ShmemGreeting& greeting, std::string_view text) {
    return std::string(bytes_text(bytes_of(greeting))).append(text);
}

ShmemGreeting read_greeting(ByteView bytes) {
    if (bytes.size() < sizeof(ShmemGreeting) || load<std::uint32_t>(bytes.data()) != greeting_magic) {
        throw Error("the peer's greeting is not that of weir's shmem");
    }
    const auto greeting = load<ShmemGreeting>(bytes.data());
    if (greeting.version != greeting_version) {
        throw Error(fmt::format("versions {} and {} of weir's shmem cannot talk", greeting.version,
                                greeting_version));
    }
    if (greeting.type > static_cast<std::uint16_t>(SocketType::xsub)) {
        throw Error("the peer's greeting is malformed");
    }
    return greeting;
}

}  // namespace

ShmemPeers::ShmemPeers(SocketContext context, ShmemArena& arena, Hook on_join, Hook on_leave)
    : context_(std::move(context)),
      arena_(arena),
      on_join_(std::move(on_join)),
      on_leave_(std::move(on_leave)),
      addresses_(context_.config.addresses) {
    for (const ChannelAddress& address : addresses_) {
        if (!address.binds) {
            diallers_.push_back({.address = address});
        }
    }
}

ShmemPeers::~ShmemPeers() {
    for (ShmemPeer* peer : takers_) {
        peer->outlet->advance();
        if (can_send(context_.config.type)) {
            context_.counters.peer_gone.add(peer->outlet->waiting() + peer->outlet->returned());
        }
    }
    context_.counters.peers.set(0);
    context_.counters.queue_depth.set(0);
}

void ShmemPeers::bind() {
    std::string in_use;
    for (ChannelAddress& address : addresses_) {
        if (address.binds) {
            Fd socket = listen_at(address, context_.config);
            Listener& listener = listeners_.emplace_back();
            listener.socket = std::move(socket);
            // Edge-triggered, so that a process without free descriptors does not spin.
            listener.watch.emplace(
                watches_, listener.socket.get(), [this] { accept_due_ = {}; }, EPOLLIN | EPOLLET);
        }
        in_use += (in_use.empty() ? "" : ",") + address.text();
    }
    context_.counters.address.set(in_use);
}

bool ShmemPeers::connect() {
    for (Dialler& dialler : diallers_) {
        dialler.resolved = dialler.resolved || is_reachable(dialler.address);
        redial(dialler, now());
    }
    return std::ranges::all_of(diallers_, &Dialler::resolved);
}

Instant ShmemPeers::deadline() const {
    Instant due = accept_due_;
    for (const Dialler& dialler : diallers_) {
        if (dialler.resolved && dialler.peer == nullptr) {
            due = std::min(due, dialler.due);
        }
    }
    return due;
}

void ShmemPeers::poll() {
    const std::size_t joined_before = joined_;
    watches_.dispatch();
    bool changed = joined_ != joined_before;
    for (auto peer = peers_.begin(); peer != peers_.end();) {
        check_links(*peer);
        if (peer->hung_up && peer->stage != Stage::left) {
            part_with(*peer);
            changed = true;
        }
        if (peer->stage == Stage::left && !(peer->inlet && peer->inlet->has_more())) {
            context_.counters.peer_gone.add(peer->inlet && peer->inlet->is_joining() ? 1 : 0);
            peer = peers_.erase(peer);
            changed = true;
        } else {
            ++peer;
        }
    }
    if (changed) {
        relist();
    }
    if (const Instant due = deadline(); due != never && due <= now()) {
        accept_all();
        for (Dialler& dialler : diallers_) {
            redial(dialler, now());
        }
    }
}

void ShmemPeers::relist() {
    takers_.clear();
    givers_.clear();
    for (ShmemPeer& peer : peers_) {
        if (peer.stage == Stage::joined && peer.outlet) {
            takers_.push_back(&peer);
        }
        if (peer.stage != Stage::greeting && peer.inlet) {
            givers_.push_back(&peer);
        }
    }
    context_.counters.peers.set(joined_);
}

void ShmemPeers::accept_all() {
    accept_due_ = never;
    for (const Listener& listener : listeners_) {
        try {
            while (Fd socket{::accept4(listener.socket.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
                add(std::move(socket), false);
            }
            if (errno != EAGAIN) {
                throw_errno("cannot accept a peer");
            }
        } catch (const Error& error) {
            context_.tell(Kind::error, {}, error.what());
            accept_due_ = now() + pause_after_refusal;
        }
    }
}

void ShmemPeers::redial(Dialler& dialler, Instant time) {
    if (!dialler.resolved || dialler.peer != nullptr || time < dialler.due) {
        return;
    }
    dialler.pause = std::clamp(dialler.pause * 2, shortest_pause, longest_pause);
    dialler.due = time + dialler.pause;
    if (context_.config.type == SocketType::pair && joined_ != 0) {
        return;
    }
    if (Fd socket = dial(dialler.address)) {
        try {
            dialler.peer = &add(std::move(socket), true);
        } catch (const Error& error) {
            context_.tell(Kind::error, dialler.address.text(), error.what());
            dialler.due = time + pause_after_refusal;
        }
    } else if (time >= dialler.next_look) {
        dialler.next_look = time + 1s;
        if (has_foreign_listener(dialler.address)) {
            dialler.next_look = never;
            const std::string text = fmt::format(
                "something listens at {}, but not with weir's shmem, which cannot join FairMQ's or ZeroMQ's "
                "sockets: set `transport: zeromq` on both sides",
                dialler.address.text());
            log_warning("{}: {}", context_.config.name(), text);
            context_.tell(Kind::error, dialler.address.text(), text);
        }
    }
}

ShmemPeer& ShmemPeers::add(Fd socket, bool dialled) {
    ShmemPeer& peer = peers_.emplace_back();
    peer.socket = MessageSocket(std::move(socket));
    try {
        if (!peer.socket.peer_is_this_user()) {
            context_.counters.refused.add();
            throw Error("the peer belongs to another user");
        }
        peer.socket_watch.emplace(watches_, peer.socket.fd(),
                                  [this, &peer, dialled] { hear(peer, dialled); });
        if (has_inlet(context_.config.type)) {
            peer.inlet.emplace(context_.config.max_message_size);
        }
    } catch (const Error&) {
        peers_.pop_back();
        throw;
    }
    if (dialled) {
        greet(peer);
    }
    return peer;
}

void ShmemPeers::greet(ShmemPeer& peer) {
    const SocketConfig& config = context_.config;
    const std::string text = with_text({.type = static_cast<std::uint16_t>(config.type),
                                        .snd_buf_size = config.snd_buf_size,
                                        .rcv_buf_size = config.rcv_buf_size},
                                       config.identity);
    const int link = peer.inlet ? peer.inlet->far_end() : -1;
    if (peer.socket.send(text_bytes(text), std::span(&link, peer.inlet ? 1 : 0)) !=
        MessageSocket::Result::done) {
        peer.hung_up = true;
    }
}

void ShmemPeers::hear(ShmemPeer& peer, bool dialled) {
    MessageSocket::Message message;
    const MessageSocket::Result result = peer.socket.receive(message);
    if (result == MessageSocket::Result::again) {
        return;
    }
    // After its greeting, the only message that a peer sends on this socket is a refusal.
    if (result == MessageSocket::Result::closed || peer.stage != Stage::greeting) {
        peer.hung_up = true;
        peer.refused = result == MessageSocket::Result::done;
        return;
    }
    try {
        join(peer, message, dialled);
    } catch (const Error& error) {
        refuse(peer, error.what());
    }
}

void ShmemPeers::join(ShmemPeer& peer, MessageSocket::Message& message, bool dialled) {
    const SocketConfig& config = context_.config;
    const ShmemGreeting greeting = read_greeting(message.bytes);
    const std::string_view text = bytes_text(message.bytes).substr(sizeof greeting);
    if (greeting.refuses != 0) {
        throw Error(fmt::format("the peer refused: {}", text));
    }
    peer.publication = next_publication();
    peer.identity = text.empty() ? Part::copy_of(bytes_of(peer.publication)) : Part::copy_of(text);
    check_partner(static_cast<SocketType>(greeting.type), text);
    if (message.fds.size() != (has_outlet(config.type) ? 1U : 0U)) {
        throw Error("the peer's greeting is malformed, or this process has too many open files");
    }
    if (has_outlet(config.type)) {
        const std::uint32_t credit = link_credit(config.snd_buf_size, greeting.rcv_buf_size);
        LinkSender& link = peer.outlet.emplace(std::move(message.fds[0]), credit, arena_).link();
        peer.outlet_watch.emplace(watches_, link.bell_fd(), [&link] { link.clear_bell(); });
    }
    if (peer.inlet) {
        peer.inlet->set_credit(link_credit(greeting.snd_buf_size, config.rcv_buf_size));
        peer.link_watch.emplace(watches_, peer.inlet->link().socket_fd(), [this, &peer] { read_link(peer); });
        read_link(peer);
    }
    if (!dialled) {
        greet(peer);
    }
    if (!peer.hung_up) {
        peer.stage = Stage::joined;
        ++joined_;
        on_join_(peer);
        context_.tell(Kind::connect, peer.identity.text());
    }
}

void ShmemPeers::check_partner(SocketType type, std::string_view identity) const {
    const SocketType own = context_.config.type;
    if (!are_partners(own, type)) {
        throw Error(fmt::format("a {} socket cannot talk to a {} socket", to_text(own), to_text(type)));
    }
    for (const ShmemPeer& other : peers_) {
        if (other.stage != Stage::joined || other.hung_up) {
            continue;
        }
        if (own == SocketType::pair) {
            throw Error("a pair socket takes one peer, and this one has it");
        }
        if (own == SocketType::router && other.identity.text() == identity) {
            throw Error(fmt::format("the router has a peer named '{}' already", identity));
        }
    }
}

void ShmemPeers::refuse(ShmemPeer& peer, std::string_view cause) {
    std::ignore = peer.socket.send(text_bytes(with_text({.refuses = 1}, cause)));
    peer.hung_up = true;
    peer.refused = true;
    context_.counters.refused.add();
    context_.tell(Kind::error, peer.identity.text(), cause);
}

void ShmemPeers::read_link(ShmemPeer& peer) {
    LinkReceiver& link = peer.inlet->link();
    link.read_socket();
    if (link.connected() && !peer.inlet_watch) {
        try {
            peer.inlet_watch.emplace(watches_, link.bell_fd(), [&link] { link.clear_bell(); });
        } catch (const Error& error) {
            refuse(peer, error.what());
        }
    }
}

void ShmemPeers::check_links(ShmemPeer& peer) {
    if (peer.stage != Stage::joined || peer.refused) {
        return;
    }
    std::string_view fault = peer.outlet ? peer.outlet->link().fault() : "";
    if (peer.inlet && peer.inlet->link().closed()) {
        fault = peer.inlet->link().fault();
        peer.hung_up = true;
    }
    if (!fault.empty()) {
        context_.counters.malformed.add();
        context_.tell(Kind::error, peer.identity.text(), fmt::format("the peer was cut off: {}", fault));
        peer.hung_up = true;
        peer.refused = true;
    }
}

void ShmemPeers::part_with(ShmemPeer& peer) {
    const bool was_joined = std::exchange(peer.stage, Stage::left) == Stage::joined;
    for (Dialler& dialler : diallers_) {
        if (dialler.peer == &peer) {
            dialler.peer = nullptr;
            dialler.pause = shortest_pause;
            dialler.due = now() + (peer.refused ? pause_after_refusal : shortest_pause);
        }
    }
    peer.socket_watch.reset();
    peer.outlet_watch.reset();
    peer.link_watch.reset();
    peer.inlet_watch.reset();
    peer.socket.close();
    if (peer.outlet && can_send(context_.config.type)) {
        peer.outlet->advance();
        context_.counters.peer_gone.add(peer.outlet->depth() + peer.outlet->returned());
    }
    peer.outlet.reset();
    if (!was_joined) {
        peer.inlet.reset();
        return;
    }
    if (peer.inlet) {
        peer.inlet->link().read_socket();
    }
    --joined_;
    on_leave_(peer);
    context_.tell(Kind::disconnect, peer.identity.text());
}

}  // namespace weir::transport::shmem
