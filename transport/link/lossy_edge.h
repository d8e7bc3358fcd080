#pragma once

#include <list>

#include "core/containers.h"
#include "transport/link/peer.h"
#include "transport/link/pool.h"

namespace weir::transport {

/// An edge whose receiver reads copies, in a pool that is made for each connection and thrown away with it.
/// So it needs no lease, and whatever the receiver does, the sender goes on.
///
/// A handle in the ring cannot be taken back. To drop the oldest, the edge therefore keeps only a few in the
/// ring, and the rest of the queue in private memory.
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
        /// Its branch is the one on which the frames came to this device.
        Origin origin;
        /// The floor that came with the last copy to complete in order. A later one could pass copies that
        /// are still on their way, and a sink would then take those for resends.
        std::uint64_t floor = 0;
        /// Notes are not dropped for want of room, but a later one replaces one that waits.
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
    /// The memory of the copy that last left the backlog, for the next to enter. With only one kept, a full
    /// queue allocates nothing, and an empty one holds almost nothing.
    std::vector<std::byte> spare_;
    Queue<Sent> sent_;
    /// The serial of sent_.front(), and of each ticket's copy.
    std::uint64_t first_serial_ = 0;
    std::vector<std::uint64_t> serials_;
};

}  // namespace weir::transport
