#pragma once

#include <unordered_map>

#include "core/containers.h"
#include "transport/protocol/mesh.h"

namespace weir::mesh {

/// The news that a mesh's owner has not taken yet, and the peers as that owner knows them.
class Inbox {
public:
    struct Added {
        std::size_t oversized = 0;
        bool damaged = false;
    };

    explicit Inbox(SocketContext context) : context_(std::move(context)) {}

    /// The peer stays in its place until it is given to add_parting().
    void add_join(Mesh::Peer& peer);
    void add_advert(Mesh::Peer& peer, std::string_view advert);
    /// Adds the messages of a `data` message, up to the first that is damaged.
    Added add_batch(Mesh::Peer& peer, std::span<const Part> frames, ByteCount longest_message);
    void add_parting(std::unique_ptr<Mesh::Peer> peer, Parting parting);

    bool empty() const { return items_.empty(); }
    /// Nothing more should be read for now.
    bool is_full() const;

    /// As Mesh's.
    bool next(Mesh::News& news);
    std::span<const Mesh::Peer* const> peers() const { return peers_; }
    const Mesh::Peer* find(PeerId id) const;

private:
    struct Item {
        Mesh::News::Kind kind{};
        Parting parting{};
        bool oversized = false;
        Mesh::Peer* peer = nullptr;
        /// Or the new advert.
        std::string head;
        std::vector<Part> parts;
        /// The memory that is free once it has gone.
        ByteCount weight = 0;
        std::unique_ptr<Mesh::Peer> parted;
    };

    Item& add(Mesh::News::Kind kind, Mesh::Peer& peer, ByteCount weight);
    void apply(Item& item);

    SocketContext context_;
    Queue<Item> items_;
    ByteCount weight_ = 0;
    /// A message that is being read.
    Item read_;
    std::vector<const Mesh::Peer*> peers_;
    std::unordered_map<PeerId, const Mesh::Peer*> by_id_;
    /// The peer of the last parting, which its news still points to.
    std::unique_ptr<Mesh::Peer> parted_;
};

}  // namespace weir::mesh
