#pragma once

#include <list>
#include <set>

#include "transport/channel/shmem/inlet.h"
#include "transport/channel/shmem/outlet.h"
#include "transport/channel/socket.h"
#include "transport/channel/watch_set.h"

namespace weir::transport::shmem {

/// One connection of a socket.
struct ShmemPeer {
    /// A peer that has left stays until its messages have been taken.
    enum class Stage : std::uint8_t { greeting, joined, left };

    Stage stage = Stage::greeting;
    std::uint64_t publication = 0;
    /// Its identity, as a router puts it before each message.
    Part identity;
    MessageSocket socket;
    /// There is an outlet only while it is joined.
    std::optional<ShmemOutlet> outlet;
    std::optional<ShmemInlet> inlet;

    /// What it has subscribed to.
    std::set<std::string, std::less<>> prefixes;
    bool congested = false;

    bool hung_up = false;
    bool refused = false;
    std::optional<WatchSet::Watch> socket_watch, outlet_watch, link_watch, inlet_watch;
};

/// The connections of one socket: it listens, dials, greets, and clears up after those that end.
class ShmemPeers {
public:
    using Hook = std::function<void(ShmemPeer&)>;

    /// `on_leave` runs while the peer's inlet is still there.
    ShmemPeers(SocketContext context, ShmemArena& arena, Hook on_join, Hook on_leave);
    ShmemPeers(const ShmemPeers&) = delete;
    ShmemPeers& operator=(const ShmemPeers&) = delete;
    ~ShmemPeers();

    void bind();
    bool connect();
    /// Only this call changes the lists of takers and givers.
    void poll();
    int fd() const { return watches_.fd(); }
    Instant deadline() const;

    /// The peers that this socket can send to.
    const std::vector<ShmemPeer*>& takers() const { return takers_; }
    /// The peers that this socket can receive from.
    const std::vector<ShmemPeer*>& givers() const { return givers_; }

    const SocketContext& context() const { return context_; }

private:
    struct Listener {
        Fd socket;
        std::optional<WatchSet::Watch> watch;
    };
    struct Dialler {
        ChannelAddress address;
        bool resolved = false;
        const ShmemPeer* peer = nullptr;
        Instant due{};
        Duration pause{};
        /// When to look for another program at the address.
        Instant next_look{};
    };

    void accept_all();
    void redial(Dialler& dialler, Instant time);
    ShmemPeer& add(Fd socket, bool dialled);
    void greet(ShmemPeer& peer);
    void hear(ShmemPeer& peer, bool dialled);
    void join(ShmemPeer& peer, MessageSocket::Message& message, bool dialled);
    /// Throws Error if this socket cannot take such a peer.
    void check_partner(SocketType type, std::string_view identity) const;
    void refuse(ShmemPeer& peer, std::string_view cause);
    void read_link(ShmemPeer& peer);
    void check_links(ShmemPeer& peer);
    void part_with(ShmemPeer& peer);
    void relist();

    SocketContext context_;
    ShmemArena& arena_;
    Hook on_join_;
    Hook on_leave_;
    WatchSet watches_;
    std::vector<ChannelAddress> addresses_;
    std::list<Listener> listeners_;
    Instant accept_due_ = never;
    std::vector<Dialler> diallers_;
    std::list<ShmemPeer> peers_;
    std::vector<ShmemPeer*> takers_;
    std::vector<ShmemPeer*> givers_;
    std::size_t joined_ = 0;
};

}  // namespace weir::transport::shmem
