#pragma once

#include <list>

#include "core/containers.h"
#include "transport/link/peer.h"
#include "transport/link/pool.h"

namespace weir::transport {

/// An edge whose receiver reads copies. Each connection has its own pool for them, which is discarded with
/// it. The edge therefore needs no lease, and the receiver can never hold up the sender.
///
/// A handle in the ring cannot be taken back. To be able to drop the oldest, the edge keeps only a few
/// handles in the ring, and the rest of the queue in private memory.
class LossyEdge {
public:
    LossyEdge(const LinkContext& links, const Edge& edge);

    /// How many handles may be in the ring.
    static std::uint32_t window(const Edge& edge);

    /// How many more handles it takes without dropping any.
    std::size_t room(const Peer& peer) const;
    std::size_t waiting() const;
    bool half_full() const { return space_.used() > space_.size() / 2; }

    void offer(Peer& peer, const Batch& batch);
    bool poll(Peer& peer);
    /// Counts all that is open or waiting as `receiver_gone`, and disconnects the peer.
    void abandon(Peer& peer);

private:
    /// A copy in private memory.
    struct Held {
        Handle handle;
        std::vector<std::byte> bytes;
    };

    struct Stream {
        /// `origin.branch` is the branch on which the frames reached this device.
        Origin origin;
        /// The floor of the last copy that completed in order. A newer floor could overtake copies that are
        /// still in flight, and a sink would then mistake those for resends.
        std::uint64_t floor = 0;
        /// A note that found no room waits here, until it is sent or a later note replaces it.
        std::optional<Held> note;
    };

    struct Waiting {
        Stream* stream = nullptr;
        Held copy;
    };

    struct Sent {
        Stream* stream = nullptr;
        std::uint64_t floor = 0;
        std::uint64_t space_position = 0;
        std::uint32_t frames = 0;
        bool done = false;
    };

    Stream& stream_of(const Batch& batch);
    static void hold(const Batch& batch, Held& held);
    bool try_send(Peer& peer, Stream& stream, const Batch& batch);
    bool try_send(Peer& peer, Stream& stream, const Held& held);
    void drop_oldest(const Peer& peer, Fate fate);
    void pop_oldest();
    std::size_t reap(Peer& peer);
    void count(const Outcome& outcome);

    const LinkContext& links_;
    const Edge& edge_;
    std::size_t backlog_limit_;
    Pool pool_;
    FifoSpace space_;
    std::list<Stream> streams_;
    Queue<Waiting> backlog_;
    ByteCount backlog_bytes_ = 0;
    /// The buffer of the last copy to leave the backlog, for the next copy to reuse. With one spare buffer, a
    /// full queue allocates nothing and an empty queue holds little memory.
    std::vector<std::byte> spare_;
    Queue<Sent> sent_;
    /// The serial of sent_.front(), and of each ticket's copy.
    std::uint64_t first_serial_ = 0;
    std::vector<std::uint64_t> serials_;
};

}  // namespace weir::transport
