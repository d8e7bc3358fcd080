#pragma once

#include <map>

#include "core/checkpoint.h"
#include "devices/network/frame_wire.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::devices {

/// The uplinks that a downlink has heard from, and which of them have ended their run.
class Senders {
public:
    /// Without `expected`, it waits for all that it has seen, and for at least one.
    explicit Senders(std::optional<std::uint64_t> expected) : expected_(expected) {}

    /// Whether messages of that kind tell of their sender, and not of a stream.
    static bool concerns(frame_wire::Kind kind);
    /// Takes such a message. Throws Error if it is out of turn, having changed nothing.
    void take(transport::PeerId peer, const frame_wire::Head& head, std::string_view body);
    /// `dismissed`: it is this node that leaves.
    void parted(transport::PeerId peer, transport::DisconnectReason disconnect_reason, bool dismissed);

    bool knows(transport::PeerId peer) const { return sessions_.contains(peer); }
    bool has_met(std::uint64_t id) const { return senders_.contains(id); }
    /// Whether the sender has had a session before this one.
    bool has_come_back(transport::PeerId peer) const { return senders_.at(sessions_.at(peer)).came_back; }

    std::size_t ended() const;
    bool all_ended() const;
    /// How many have ended without their supervisor, or have been away for absence_grace without ending.
    std::size_t lost(Instant time) const;
    /// Whether one has gone without ending, but so recently that it may only be restarting.
    bool any_in_doubt(Instant time) const;
    /// Whether one has ended and not yet confirmed its last mark.
    bool any_unsettled() const;
    /// Whether some are still running, and each of those is paused, held back or in doubt.
    bool all_stalled(Instant time) const;
    /// For the status: a sender that has gone without ending, or nothing.
    std::string trouble() const;

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    struct Sender {
        std::string name = "that a predecessor knew";
        bool ended = false;
        bool cut_short = false;
        /// It wants marks, and has not said that it has the last.
        bool unsettled = false;
        bool stalled = false;
        bool came_back = false;
        std::size_t sessions = 0;
        /// When a session of its last ended.
        Instant parted = now();

        bool is_missing() const { return !ended && sessions == 0; }
        bool is_in_doubt(Instant time) const;
    };

    void greeted(transport::PeerId peer, const frame_wire::Head& head, std::string_view name);

    std::optional<std::uint64_t> expected_;
    std::map<std::uint64_t, Sender> senders_;
    std::map<transport::PeerId, std::uint64_t> sessions_;
};

}  // namespace weir::devices
