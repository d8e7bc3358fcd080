#pragma once

#include <map>

#include "core/packing.h"
#include "transport/mesh/mesh.h"

namespace weir {

/// The uplinks that a downlink has heard from, and which of them have ended their run.
class Senders {
public:
    /// Without `expected`, it waits for all that it has seen, and for at least one.
    explicit Senders(std::optional<std::uint64_t> expected) : expected_(expected) {}

    void greeted(PeerId peer, std::uint64_t id, std::string name);
    bool knows(PeerId peer) const { return sessions_.contains(peer); }
    void ended(PeerId peer);
    /// `dismissed`: it is this node that leaves.
    void parted(PeerId peer, bool dismissed);

    std::size_t ended() const;
    bool all_ended() const;
    /// For the status: a sender that has gone without ending, or nothing.
    std::string trouble() const;

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    struct Sender {
        std::string name = "that a predecessor knew";
        bool ended = false;
        std::size_t sessions = 0;
    };

    std::optional<std::uint64_t> expected_;
    std::map<std::uint64_t, Sender> senders_;
    std::map<PeerId, std::uint64_t> sessions_;
};

}  // namespace weir
