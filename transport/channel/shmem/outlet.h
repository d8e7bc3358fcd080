#pragma once

#include "core/containers.h"
#include "transport/channel/shmem/arena.h"
#include "transport/link/link.h"

namespace weir::transport::shmem {

/// A message for one peer or several. It is copied into the arena once, when the first peer needs it.
class ShmemMessage {
public:
    explicit ShmemMessage(ShmemArena& arena) : arena_(arena) {}

    /// `parts` must stay valid until clear().
    void wrap(std::span<const Part> parts);
    void clear() { blocks_.clear(); }

    /// False if the arena has no room for it.
    bool place();

    std::span<const Part> parts() const { return parts_; }
    ByteCount bytes() const { return bytes_; }
    /// Call place() before these two.
    const Handle& handle() const { return handle_; }
    const std::vector<Part>& blocks() const { return blocks_; }

private:
    bool place_single(const Part& part);
    bool place_table();

    ShmemArena& arena_;
    std::span<const Part> parts_;
    ByteCount bytes_ = 0;
    std::optional<bool> placed_;
    Handle handle_;
    std::vector<Part> blocks_;
};

/// Sends messages to one peer over a link. One thread uses it.
///
/// A message for which the arena has no room goes in pieces through a small pool of this link's own. So no
/// other peer, and no size, can keep it from arriving.
class ShmemOutlet {
public:
    ShmemOutlet(Fd socket, std::uint32_t credit, ShmemArena& arena);
    ShmemOutlet(const ShmemOutlet&) = delete;
    ShmemOutlet& operator=(const ShmemOutlet&) = delete;
    /// What the peer may still read goes into the arena's quarantine.
    ~ShmemOutlet();

    /// Reclaims the memory that the peer has released, and sends the messages that waited for it.
    void advance();

    bool has_room() const;
    /// Without room the message waits in private memory.
    void send(ShmemMessage& outgoing);

    /// Messages that the peer has not released.
    std::size_t depth() const { return open_messages_ + waiting_.size(); }
    bool half_empty() const { return depth() <= tickets_.size() / 2; }
    /// Messages that are not yet wholly in shared memory. All others reach the peer even if this end dies.
    std::size_t waiting() const { return waiting_.size(); }
    /// Messages that the peer gave back unread as it closed.
    std::size_t returned() const { return returned_; }

    LinkSender& link() { return link_; }

private:
    struct Open {
        std::vector<Part> blocks;
        ByteCount bytes = 0;
        bool is_piece = false;
        bool ends_message = false;
    };
    /// How far the first waiting message has gone out in pieces.
    struct Cursor {
        bool started = false;
        bool size_sent = false;
        std::size_t part = 0;
        std::size_t offset = 0;
    };

    bool send_whole(ShmemMessage& outgoing);
    void send_waiting();
    /// Returns whether the piece was the last of its message.
    bool send_piece(const Message& message);
    void complete(Open& open, Fate fate);

    ShmemArena& arena_;
    LinkSender link_;
    std::uint32_t arena_origin_;
    std::vector<Open> tickets_;
    std::size_t open_messages_ = 0;
    ByteCount open_bytes_ = 0;
    std::size_t returned_ = 0;
    /// What the peer still held as it closed.
    std::vector<Part> still_read_;

    Queue<Message> waiting_;
    ByteCount waiting_bytes_ = 0;
    ShmemMessage late_message_;
    Cursor cursor_;
    Pool pieces_;
    std::uint32_t pieces_origin_;
    std::uint64_t pieces_sent_ = 0;
    std::uint64_t pieces_done_ = 0;
};

}  // namespace weir::transport::shmem
