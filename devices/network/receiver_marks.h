#pragma once

#include <map>
#include <string>

#include "core/checkpoint.h"
#include "core/containers.h"
#include "transport/protocol/reliable.h"

namespace weir::devices {

/// An uplink's account of the frames that its receivers have acknowledged and not yet written. Those frames
/// have left the pool, so they are lost if their receiver dies. The account outlives the uplink's process.
///
/// A receiver is one run of one downlink. It keeps its id from session to session, also when the downlink is
/// restarted. A receiver that sends no marks has no account here: its acknowledgements are final.
class ReceiverMarks {
public:
    struct InterruptibleWait {
        /// After this absence, a receiver's unwritten frames count as lost for as long as it stays away.
        Duration grace;
        /// After this absence, nobody waits for it any more.
        Duration limit;
    };

    /// `memory` starts out zeroed, and is kept for the next process.
    ReceiverMarks(ByteSpan memory, const InterruptibleWait& patience);

    /// The receiver with that id has answered `hello`, and will send marks in this session.
    void greeted(transport::PeerId peer, std::uint64_t id, const std::string& name);
    bool sends_marks(transport::PeerId peer) const { return sessions_.contains(peer); }
    /// Call it for each acknowledgement, that of `hello` too. `asks_sync` is true for `end` and `sync`.
    void acknowledged(transport::PeerId peer, std::uint32_t frames, bool asks_sync);
    void marked(transport::PeerId peer, const transport::WrittenMark& mark);
    void parted(transport::PeerId peer, transport::DisconnectReason disconnect_reason);
    /// The receiver has written and synced all, up to the end of the run.
    void settle(transport::PeerId peer);

    /// Whether the receiver's mark covers that many messages which ask for a sync.
    bool has_synced(transport::PeerId peer, std::uint64_t requests) const;
    bool is_settled(transport::PeerId peer) const;

    /// Keeps the account for a successor, if it has changed. Call it before the frames complete.
    void commit();

    struct Totals {
        /// Unwritten frames at receivers that are connected, and at those that may yet come back.
        std::uint64_t held = 0;
        std::uint64_t awaited = 0;
        /// Unwritten frames at receivers that have left, or have been away for longer than the grace.
        std::uint64_t lost = 0;
        /// The part of `lost` that nobody waits for any more.
        std::uint64_t given_up = 0;
        /// The receivers that have reported a loss behind them.
        std::uint64_t failed_receivers = 0;
        /// Whether a receiver that may yet come back has not heard of the end.
        bool misses_receiver = false;
        /// When the oldest of the frames in `held` and `awaited` was acknowledged.
        Instant oldest = never;
    };
    Totals totals(Instant time) const;

    /// Whether a mark has covered frames since the last call.
    bool take_movement() { return std::exchange(moved_, false); }
    /// Whether such a mark has told of a loss since the last call.
    bool take_reported_loss() { return std::exchange(reported_loss_, false); }

private:
    /// What is kept of a receiver.
    struct Account {
        std::uint64_t id = 0;
        std::uint64_t unwritten = 0;
        Instant oldest = never;
        /// `never` while it has a session.
        Instant absent_since = never;
        /// It has said goodbye, so it will not come back.
        bool left = false;
        bool settled = false;
        bool failed = false;
    };

    /// Frames of one acknowledgement, which is the session's `ordinal`, from 1.
    struct Unwritten {
        std::uint64_t ordinal = 0;
        std::uint64_t frames = 0;
        Instant acknowledged;
    };

    struct Session {
        std::size_t account = 0;
        std::string name;
        std::uint64_t acknowledgements = 0;
        std::uint64_t mark = 0;
        /// How many requests for a sync it has acknowledged, and the ordinal of the last.
        std::uint64_t syncs = 0;
        std::uint64_t last_sync = 0;
        Queue<Unwritten> unwritten;
    };

    Checkpoint checkpoint_;
    InterruptibleWait wait_;
    std::vector<Account> accounts_;
    std::map<transport::PeerId, Session> sessions_;
    bool changed_ = false;
    bool moved_ = false;
    bool reported_loss_ = false;
};

}  // namespace weir::devices
