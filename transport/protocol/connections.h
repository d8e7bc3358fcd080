#pragma once

#include <list>
#include <map>

#include "core/containers.h"
#include "transport/channel/zeromq/addresses.h"
#include "transport/channel/zeromq/curve_keys.h"
#include "transport/channel/zeromq/monitor.h"
#include "transport/protocol/line.h"
#include "transport/protocol/rejection_log.h"
#include "transport/protocol/wire.h"

namespace weir::transport::protocol {

/// Never 0, and not to be guessed.
std::uint64_t random_id();
/// The key `heartbeat`, or its default.
Duration heartbeat_of(const SocketConfig& config);

/// The far end of one connection: an endpoint or a proxy.
struct Connection {
    /// 0 until it has said hello.
    std::uint64_t id = 0;
    HelloBody card;
    std::string address;
    /// The place in SocketConfig::addresses of the one that connects to it, or SIZE_MAX.
    std::size_t place = SIZE_MAX;
    /// How many endpoints it leads to. The listener keeps it, and `failover` goes by it.
    std::size_t endpoints = 0;

    bool is_proxy() const { return !card.type; }

private:
    friend class Connections;

    std::size_t line_ = 0;
    /// A ROUTER's name for the connection.
    std::string route_;
    zeromq::KernelStream stream_;
    Instant heard_{};
    bool refused_ = false;
    bool closed_ = false;
    /// Set while it seems closed or silent: its line's count of reads by which any message of its would have
    /// had its turn.
    std::optional<std::uint64_t> lost_at_;
};

/// The connections of one sub-channel. It greets them, keeps them alive, drops those that fall silent and
/// connects again. A connection loses nothing until it is lost itself.
class Connections {
public:
    /// Its calls may send, and come only from read() and tend().
    class Listener {
    public:
        virtual ~Listener() = default;
        /// The neighbour stays in its place until lost().
        virtual void met(Connection& neighbour) = 0;
        virtual void lost(Connection& neighbour) = 0;
        /// The `route` of a proxy, or without a card its `gone`.
        virtual void routed(Connection& proxy, std::uint64_t endpoint, const HelloBody* card) = 0;
        /// A message that goes from end to end. The first frame begins with the header.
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
    RejectionLog& complaints() { return rejections_; }

    /// A connection that cannot take it is soon lost.
    void send(Connection& to, std::span<const Part> frames);
    void send(Connection& to, const WireHeader& header, std::string_view body = {});

    /// Handles one wire message. After false, and until the next other call, fd() tells of more.
    bool read();
    /// Whether nothing has been sent since read() returned false.
    bool is_idle() const { return stirred_.empty(); }
    /// Does what is due, and returns whether heartbeats went out.
    bool tend();
    int fd() const { return watched_.fd(); }
    Instant deadline() const { return due_; }

private:
    struct Line {
        /// Null for a dial that rests.
        std::unique_ptr<LineEnd> end;
        std::optional<zeromq::ZmqDial> dial;
        /// What it connects to.
        std::string address;
        std::size_t place = SIZE_MAX;
        std::map<std::string, Connection, std::less<>> neighbours;
        std::uint64_t reads = 0;
        /// When a dial that is of no use by then starts afresh.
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
    void inspect(Connection& neighbour, zmq::message_t& frame);
    void handle(Connection& from);
    void meet(Connection& from, std::uint64_t id, const HelloBody& card);
    void refuse(Connection& neighbour, std::string_view cause, std::uint64_t id = 0);
    void greet(Connection& neighbour);
    void suspect(Connection& neighbour);
    void drop_suspects(std::size_t index, bool drained);
    void tend(Connection& neighbour, Instant time, Duration stood_still);
    void tend_dial(std::size_t index, Instant time, Duration stood_still);
    void redial_by(Line& line, Instant time);

    const zeromq::ZmqContext& zmq_;
    const SocketConfig& config_;
    ChannelCounters& counters_;
    Listener& listener_;
    RejectionLog rejections_;
    std::uint64_t id_;
    HelloBody card_;
    std::optional<zeromq::CurveKeys> curve_;
    bool failover_;
    /// How long a dial may be of no use.
    Duration wait_;
    WatchSet watched_;
    /// The lines that are readable, and whether it is their monitor. They are listed before they are served,
    /// since serving one may close it.
    std::vector<std::pair<std::size_t, bool>> ready_;
    /// The one that binds comes first.
    std::vector<Line> lines_;
    std::size_t first_dial_ = 0;
    std::list<zeromq::ZmqBinding> bindings_;
    /// The lines that may have something to read, in their turn.
    Queue<std::size_t> stirred_;
    std::vector<Part> frames_;
    Instant beat_at_ = now();
    Instant due_ = now();
};

}  // namespace weir::transport::protocol
