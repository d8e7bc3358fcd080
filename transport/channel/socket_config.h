#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/options/value.h"
#include "core/topology.h"

namespace weir::transport {

/// With ZeroMQ's meaning. A mux, which only `protocol: weir` has, talks to other muxes.
enum class SocketType : std::uint8_t {
    push,
    pull,
    pub,
    sub,
    req,
    rep,
    pair,
    dealer,
    router,
    xpub,
    xsub,
    mux
};
enum class Transport : std::uint8_t { shmem, zeromq };

std::string_view to_text(SocketType type);
std::string_view to_text(Transport transport);
bool can_send(SocketType type);
bool can_receive(SocketType type);
/// Whether a message's first part names the peer, and is no payload.
inline bool has_addressed_messages(SocketType type) {
    return type == SocketType::router || type == SocketType::mux;
}
/// Whether ZeroMQ lets the two talk.
bool are_partners(SocketType one, SocketType other);

/// One place that a socket binds or connects to.
struct ChannelAddress {
    enum class Scheme : std::uint8_t { tcp, ipc, inproc };

    Scheme scheme = Scheme::tcp;
    bool binds = false;
    /// For tcp a host or an interface, without brackets, or "*". Otherwise the path or the name.
    std::string name;
    /// For tcp. In an address that binds, 0 asks for one from the port range.
    std::uint16_t port = 0;

    /// "tcp://host:5555", without `@` or `>`.
    std::string text() const;
};

/// How long to wait. An empty value waits for ever, and 0 does not wait.
using Timeout = std::optional<Duration>;

/// One sub-channel, checked, with every default worked out.
struct SocketConfig {
    std::string channel;
    std::size_t index = 0;
    /// DEVICE.CHANNEL[i].TYPE
    std::string identity;
    SocketType type = SocketType::push;
    Transport transport = Transport::zeromq;
    /// At least one.
    std::vector<ChannelAddress> addresses;

    /// Whether a named port that is taken may be swapped, with a warning, for one from the range.
    bool auto_bind = false;
    std::uint16_t port_range_min = 22000;
    std::uint16_t port_range_max = 23000;
    /// How long a name that does not resolve is tried.
    Duration init_timeout = 120s;

    /// In messages, for each peer. 0 is unbounded, and only on zeromq.
    std::uint32_t snd_buf_size = 1000;
    std::uint32_t rcv_buf_size = 1000;
    /// 0 leaves the kernel's default.
    ByteCount snd_kernel_size = 0;
    ByteCount rcv_kernel_size = 0;
    Timeout snd_timeout;
    Timeout rcv_timeout;
    Timeout linger = 500ms;
    /// What a sender does at a full queue; or, on a socket that only receives, what it does with the
    /// messages that wait. If it is empty, the type acts as in ZeroMQ: pub, xpub and router drop the newest.
    std::optional<WhenFull> when_full;
    /// All parts together. A larger message is refused by a send, and dropped and counted by a receiver.
    ByteCount max_message_size = 64 * mib;

    /// 0 for no rate log.
    Duration rate_logging{};
    /// Several threads may send on it.
    bool concurrent = false;
    /// For sub: subjects or prefixes. Empty is everything.
    std::vector<std::string> subscribe;
    /// For pub: how many messages of each subject a late subscriber gets. 1 is the last value.
    std::uint32_t history = 0;
    /// A file for all that it sends and receives, or empty.
    std::string record;

    /// Its device's key of that name: see AllowList.
    Value allow_from;

    /// Its keys in snake case, after the schema: for the place of an error, and for keys that have no member.
    Value keys;

    /// Whether it speaks `protocol: weir`.
    bool has_presence() const { return !keys["protocol"].is_null() && keys["protocol"].as_text() == "weir"; }
    /// Whether other hosts can reach it and it has no `curve`, so that `allow_from` decides who connects.
    bool checks_addresses() const;
    /// "data[0]"
    std::string name() const { return channel + "[" + std::to_string(index) + "]"; }
};

}  // namespace weir::transport
