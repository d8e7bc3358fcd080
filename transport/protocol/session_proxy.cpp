#include <algorithm>
#include <unordered_map>

#include "transport/protocol/connections.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::transport {
namespace {

using namespace protocol;

constexpr int most_proxy_reads = 256;
/// The most bytes of large frames queued for one connection. Credit keeps well-behaved senders below it.
constexpr ByteCount most_waiting = 4 * gib;

using Tally = std::shared_ptr<std::atomic<ByteCount>>;

/// Counts a frame for as long as libzmq holds it.
class TalliedFrame final : public PartOwner {
public:
    TalliedFrame(Part frame, Tally tally) : frame_(std::move(frame)), tally_(std::move(tally)) {
        *tally_ += frame_.size();
    }

private:
    void released() override {
        *tally_ -= frame_.size();
        delete this;
    }

    Part frame_;
    Tally tally_;
};

/// A connection, with the socket that it belongs to.
struct Port {
    Connection* connection = nullptr;
    Connections* socket = nullptr;
    ChannelCounters* counters = nullptr;
    Tally waiting = std::make_shared<std::atomic<ByteCount>>(0);
};

struct Route {
    Port* port = nullptr;
    HelloBody hello;

    bool operator==(const Route&) const = default;
};

/// Knows the routes to each endpoint, and announces the shortest on all connections. A route lists its
/// proxies, which prevents loops.
class Switchboard {
public:
    std::uint64_t id() const { return id_; }

    void add(Port added) {
        Connection& connection = *added.connection;
        Port& port = ports_[&connection] = std::move(added);
        port.counters->peers.add();
        for (const auto& [endpoint, routes] : routes_) {
            tell(port, endpoint, routes.front(), true);
        }
        if (!connection.is_proxy()) {
            set_route(connection, connection.id, &connection.hello);
        }
    }

    void remove(Connection& connection) {
        for (auto each = routes_.begin(); each != routes_.end();) {
            set_route(connection, (each++)->first, nullptr);
        }
        Counter& peers = ports_.at(&connection).counters->peers;
        peers.set(peers.get() - 1);
        ports_.erase(&connection);
    }

    /// A null `hello` removes the route.
    void set_route(Connection& via, std::uint64_t endpoint, const HelloBody* hello) {
        Port& port = ports_.at(&via);
        if (hello != nullptr &&
            (hello->path.size() >= most_proxies || std::ranges::count(hello->path, id_) != 0)) {
            hello = nullptr;
        }
        if (hello != nullptr && routes_.size() == most_endpoints && !routes_.contains(endpoint)) {
            return port.socket->rejections().refused(via.address, "there are too many peers", endpoint);
        }
        std::vector<Route>& routes = routes_[endpoint];
        const Route before = routes.empty() ? Route() : routes.front();
        const auto known = std::ranges::find(routes, &port, &Route::port);
        if (hello != nullptr && known != routes.end()) {
            known->hello = *hello;
        } else if (hello != nullptr) {
            routes.push_back({&port, *hello});
            ++via.endpoints;
        } else if (known != routes.end()) {
            routes.erase(known);
            --via.endpoints;
        }
        if (routes.empty()) {
            routes_.erase(endpoint);
            if (before.port != nullptr) {
                tell_all(endpoint, before, false);
            }
            return;
        }
        // Among equally short routes, keep the one in use.
        const auto length = [](const Route& route) { return route.hello.path.size(); };
        std::iter_swap(routes.begin(), std::ranges::min_element(routes, {}, length));
        if (routes.front() != before) {
            tell_all(endpoint, routes.front(), true);
        }
    }

    void forward(Connection& from, WireHeader header, std::span<const Part> frames) {
        ChannelCounters& source = *ports_.at(&from).counters;
        const std::uint64_t counted = header.kind == WireKind::data ? 1 : 0;
        const auto found = routes_.find(header.destination);
        if (found == routes_.end() || header.hops++ >= most_proxies) {
            return source.peer_gone.add(counted);
        }
        Port& to = *found->second.front().port;
        if (*to.waiting > most_waiting) {
            return to.counters->queue_full.add(counted);
        }
        // It is safe to modify the received frame, because nobody else refers to these bytes.
        store(frames[0].writable().data(), header);
        ByteCount bytes = 0;
        for (const Part& frame : frames) {
            bytes += frame.size();
            const bool is_shared = frame.size() >= zeromq::zero_copy_size;
            frames_.emplace_back(frame.bytes(), is_shared ? new TalliedFrame(frame, to.waiting) : nullptr);
        }
        to.socket->send(*to.connection, frames_);
        frames_.clear();
        source.messages_rx.add(counted);
        source.bytes_rx.add(counted * (bytes - sizeof header));
        to.counters->messages_tx.add(counted);
        to.counters->bytes_tx.add(counted * (bytes - sizeof header));
    }

    /// The shortest heartbeat of any endpoint, if routes have changed since the last call.
    std::optional<Duration> new_pace() {
        if (!std::exchange(changed_, false)) {
            return std::nullopt;
        }
        Duration pace = Duration::max();
        for (const auto& [endpoint, routes] : routes_) {
            pace = std::min(pace, routes.front().hello.heartbeat);
        }
        return pace;
    }

private:
    void tell_all(std::uint64_t endpoint, const Route& route, bool exists) {
        changed_ = true;
        for (auto& [connection, port] : ports_) {
            tell(port, endpoint, route, exists);
        }
    }

    void tell(Port& port, std::uint64_t endpoint, const Route& route, bool exists) const {
        Connection& to = *port.connection;
        if (to.id == endpoint ||
            (to.hello.type && route.hello.type && !are_partners(*to.hello.type, *route.hello.type))) {
            return;
        }
        HelloBody hello = route.hello;
        hello.path.push_back(id_);
        port.socket->send(to, {.kind = exists ? WireKind::route : WireKind::gone, .source = endpoint},
                          exists ? write_hello(hello) : "");
    }

    std::uint64_t id_ = random_id();
    std::unordered_map<const Connection*, Port> ports_;
    /// Each list is non-empty, and starts with the route in use.
    std::unordered_map<std::uint64_t, std::vector<Route>> routes_;
    std::vector<Part> frames_;
    bool changed_ = false;
};

class ProxySocket final : Connections::Listener {
public:
    ProxySocket(const zeromq::ZmqContext& zmq, const SocketContext& context, Switchboard& board)
        : connections(zmq, context, board.id(), std::nullopt, *this),
          heartbeat(heartbeat_of(context.config)),
          counters_(context.counters),
          board_(board) {}

    Connections connections;
    Duration heartbeat;

private:
    void met(Connection& connection) override { board_.add({&connection, &connections, &counters_}); }
    void lost(Connection& connection) override { board_.remove(connection); }
    void routed(Connection& proxy, std::uint64_t endpoint, const HelloBody* hello) override {
        board_.set_route(proxy, endpoint, hello);
    }
    void take(Connection& from, const WireHeader& header, std::span<const Part> frames) override {
        board_.forward(from, header, frames);
    }

    ChannelCounters& counters_;
    Switchboard& board_;
};

}  // namespace

class SessionProxy::State {
public:
    Switchboard board;
    std::list<ProxySocket> sockets;
    WatchSet watched;
};

SessionProxy::SessionProxy(const zeromq::ZmqContext& zmq, std::span<const SocketContext> sockets)
    : state_(std::make_unique<State>()) {
    for (const SocketContext& context : sockets) {
        state_->watched.add(state_->sockets.emplace_back(zmq, context, state_->board).connections.fd());
    }
}

SessionProxy::~SessionProxy() = default;

void SessionProxy::bind() {
    for (ProxySocket& socket : state_->sockets) {
        socket.connections.bind();
    }
}

bool SessionProxy::connect() {
    bool all = true;
    for (ProxySocket& socket : state_->sockets) {
        all = socket.connections.connect() && all;
    }
    return all;
}

bool SessionProxy::poll() {
    // Peers must notice the proxy's silence as quickly as that of any endpoint behind it.
    const std::optional<Duration> pace = state_->board.new_pace();
    bool any = false;
    for (ProxySocket& socket : state_->sockets) {
        if (pace) {
            socket.connections.set_heartbeat(std::min(socket.heartbeat, *pace));
        }
        socket.connections.tend();
        for (int i = 0; i < most_proxy_reads && socket.connections.read(); ++i) {
            any = true;
        }
    }
    return any;
}

bool SessionProxy::prepare_to_sleep() {
    // Losing a connection on one socket causes sends on the others.
    const auto is_idle = [](const ProxySocket& socket) { return socket.connections.is_idle(); };
    return !poll() && std::ranges::all_of(state_->sockets, is_idle);
}

int SessionProxy::fd() const {
    return state_->watched.fd();
}

Instant SessionProxy::deadline() const {
    Instant due = never;
    for (const ProxySocket& socket : state_->sockets) {
        due = std::min(due, socket.connections.deadline());
    }
    return due;
}

}  // namespace weir::transport
