#pragma once

#include <list>
#include <map>
#include <set>

#include "core/containers.h"
#include "transport/channel/socket.h"
#include "transport/channel/socket_config.h"
#include "transport/channel/watch_set.h"
#include "transport/channel/zeromq/addresses.h"
#include "transport/channel/zeromq/curve_keys.h"
#include "transport/channel/zeromq/monitor.h"
#include "transport/protocol/wire.h"

namespace weir::transport::protocol {

/// Counts and reports the peers that a socket refuses and the messages that it drops.
class RejectionLog {
public:
    explicit RejectionLog(SocketContext context) : context_(std::move(context)) {}

    /// A non-zero `endpoint` is counted once, however often it retries.
    void refused(std::string_view peer, std::string_view cause, std::uint64_t endpoint = 0);
    void malformed(std::string_view peer, std::string_view cause);
    void oversized(std::string_view peer);

private:
    void tell(std::string_view peer, const std::string& text);

    SocketContext context_;
    std::set<std::uint64_t> refused_;
    /// The lines of the last minute, which are not logged again.
    std::set<std::string> logged_;
    Instant forget_at_{};
};

/// A libzmq socket that is set up for `protocol: weir`: a ROUTER that binds, or a DEALER that connects.
class LineEnd {
public:
    /// `watched` outlives it, and runs `on_socket` or `on_monitor` when that descriptor is readable.
    LineEnd(const zeromq::ZmqContext& zmq, const SocketConfig& config, bool binds, WatchSet& watched,
            WatchSet::Handler on_socket, WatchSet::Handler on_monitor);

    zeromq::ZmqHandle handle;
    zeromq::ZmqMonitor monitor;

private:
    WatchSet::Watch socket_watch_;
    WatchSet::Watch monitor_watch_;
};

/// An unpredictable id that is never 0.
std::uint64_t random_id();
/// The key `heartbeat`, or its default.
Duration heartbeat_of(const SocketConfig& config);

/// The far end of one connection: an endpoint or a proxy.
struct Connection {
    /// 0 until its `hello` has arrived.
    std::uint64_t id = 0;
    HelloBody hello;
    std::string address;
    /// The index in SocketConfig::addresses of the address that we connected to, or SIZE_MAX.
    std::size_t place = SIZE_MAX;
    /// The number of endpoints reachable through it. The listener maintains this, and `failover` reads it.
    std::size_t endpoints = 0;

    bool is_proxy() const { return !hello.type; }

private:
    friend class Connections;

    std::size_t line_ = 0;
    /// A ROUTER's name for the connection.
    std::string route_;
    zeromq::KernelStream stream_;
    Instant heard_{};
    bool refused_ = false;
    bool closed_ = false;
    /// Set while the connection seems closed or silent. Once Line::reads reaches this value, any message
    /// still queued on the connection would have been read.
    std::optional<std::uint64_t> lost_at_;
};

/// The connections of one sub-channel. This class sends `hello` and heartbeats, drops silent connections and
/// reconnects. A connection loses no message while it is up.
class Connections {
public:
    /// Called only from read() and tend(). The callbacks may send.
    class Listener {
    public:
        virtual ~Listener() = default;
        /// The Connection stays at the same address until lost().
        virtual void met(Connection& connection) = 0;
        virtual void lost(Connection& connection) = 0;
        /// A proxy sent `route`, or `gone` if `hello` is null.
        virtual void routed(Connection& proxy, std::uint64_t endpoint, const HelloBody* hello) = 0;
        /// An end-to-end message arrived. The first frame begins with the header.
        virtual void take(Connection& from, const WireHeader& header, std::span<const Part> frames) = 0;
    };

    /// Without a `type` this end is a proxy.
    Connections(const zeromq::ZmqContext& zmq, const SocketContext& context, std::uint64_t id,
                std::optional<SocketType> type, Listener& listener);
    Connections(const Connections&) = delete;
    Connections& operator=(const Connections&) = delete;
    ~Connections();

    void bind();
    bool connect();
    void set_heartbeat(Duration heartbeat);
    RejectionLog& rejections() { return rejections_; }

    /// If the connection cannot take the message, it is soon reported as lost.
    void send(Connection& to, std::span<const Part> frames);
    void send(Connection& to, const WireHeader& header, std::string_view body = {});

    /// Handles one wire message, or returns false. After false, fd() signals new input until any other call.
    bool read();
    /// Whether nothing has been sent since read() returned false.
    bool is_idle() const { return stirred_.empty(); }
    /// Runs the timers that are due, and returns whether it sent heartbeats.
    bool tend();
    int fd() const { return watched_.fd(); }
    Instant deadline() const { return due_; }

private:
    struct Line {
        /// Null while a connecting line waits to redial or is not in use.
        std::unique_ptr<LineEnd> end;
        std::optional<zeromq::ZmqDial> dial;
        std::string address;
        std::size_t place = SIZE_MAX;
        std::map<std::string, Connection, std::less<>> connections;
        std::uint64_t reads = 0;
        /// When to reconnect, if the line has no usable connection by then.
        Instant redial_at = never;
        bool stirred = false;
        bool has_suspects = false;
    };

    void open(std::size_t index);
    void redial(std::size_t index);
    void stir(std::size_t index);
    void look();
    void follow(std::size_t index);
    bool receive(std::size_t index);
    Connection& add(std::size_t index, std::string_view route);
    void inspect(Connection& connection, zmq::message_t& frame);
    void handle(Connection& from);
    void meet(Connection& from, std::uint64_t id, const HelloBody& hello);
    void refuse(Connection& connection, std::string_view cause, std::uint64_t id = 0);
    void greet(Connection& connection);
    void suspect(Connection& connection);
    void drop_suspects(std::size_t index, bool drained);
    void tend(Connection& connection, Instant time, Duration stood_still);
    void tend_dial(std::size_t index, Instant time, Duration stood_still);
    void redial_by(Line& line, Instant time);

    const zeromq::ZmqContext& zmq_;
    const SocketConfig& config_;
    ChannelCounters& counters_;
    Listener& listener_;
    RejectionLog rejections_;
    std::uint64_t id_;
    HelloBody hello_;
    std::optional<zeromq::CurveKeys> curve_;
    bool failover_;
    /// How long a line may be without a usable connection before it redials.
    Duration wait_;
    WatchSet watched_;
    /// The lines that are readable, and whether it is their monitor. They are listed before they are served,
    /// since serving one may close it.
    std::vector<std::pair<std::size_t, bool>> ready_;
    /// One line for each libzmq socket. The socket that binds comes first.
    std::vector<Line> lines_;
    std::size_t first_dial_ = 0;
    std::list<zeromq::ZmqBinding> bindings_;
    /// The lines that may have input, in round-robin order.
    Queue<std::size_t> stirred_;
    std::vector<Part> frames_;
    Instant beat_at_ = now();
    Instant due_ = now();
};

}  // namespace weir::transport::protocol
