#pragma once

#include <unordered_map>

#include "core/containers.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::transport::protocol {

/// The events that a SessionEndpoint's owner has not taken yet, and the peers that the owner knows of so far.
class Inbox {
public:
    struct Added {
        std::size_t oversized = 0;
        bool damaged = false;
    };

    explicit Inbox(SocketContext context) : context_(std::move(context)) {}

    /// The peer must stay at the same address until it is passed to add_parting().
    void add_join(SessionEndpoint::Peer& peer);
    void add_advert(SessionEndpoint::Peer& peer, std::string_view advert);
    /// Adds the messages of a `data` message, up to the first that is damaged.
    Added add_batch(SessionEndpoint::Peer& peer, std::span<const Part> frames, ByteCount longest_message);
    void add_parting(std::unique_ptr<SessionEndpoint::Peer> peer, DisconnectReason disconnect_reason);

    bool empty() const { return items_.empty(); }
    /// Whether the caller should stop reading for now.
    bool is_full() const;

    /// These behave like the SessionEndpoint functions of the same names.
    bool next(SessionEndpoint::Event& news);
    std::span<const SessionEndpoint::Peer* const> peers() const { return peers_; }
    const SessionEndpoint::Peer* find(PeerId id) const;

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

    Item& add(SessionEndpoint::Event::Kind kind, SessionEndpoint::Peer& peer, ByteCount weight);
    void apply(Item& item);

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

}  // namespace weir::transport::protocol
