#pragma once

#include <map>

#include "core/containers.h"
#include "runtime/write_marks.h"
#include "transport/protocol/reliable.h"

namespace weir::devices {

/// Tells a downlink's senders how far their messages have been written. It serves the sessions whose `hello`
/// asks for that, and keeps nothing for a successor: the first mark of a new session covers the earlier ones.
class SenderMarks {
public:
    /// What must come true before a mark may cover a message.
    struct Condition {
        /// When the downlink received it.
        Instant received{};
        /// The frames of this group that completed before its acknowledgement must be written.
        std::optional<runtime::WriteMarks::Group> group;
        /// After that, the sinks must sync.
        bool sync = false;
    };

    SenderMarks(runtime::WriteMarks& marks, transport::ReliableReceiver& receiver);

    void open(transport::PeerId peer) { sessions_[peer]; }
    void close(transport::PeerId peer) { sessions_.erase(peer); }

    /// Call it for each acknowledgement. `time` is after the message's frames have completed.
    void acknowledged(transport::PeerId peer, const Condition& condition, Instant time);
    /// Gives the receiver the marks that have moved, to go out with its next flush. Returns whether any have.
    bool update(Instant time);

    /// Whether any acknowledged message is not covered yet; and whether one of them waits for the sinks to
    /// sync.
    bool is_waiting() const;
    bool wants_sync() const { return sync_wanted_ > marks_.synced(); }

private:
    struct Entry {
        Condition condition;
        Instant acknowledged;
    };

    struct Session {
        /// The acknowledgements that are covered, and those that follow them.
        std::uint64_t covered = 0;
        Queue<Entry> entries;
        /// When a sync was asked for on behalf of the first entry.
        std::optional<Instant> sync_wanted;
    };

    bool is_covered(Session& session);
    bool advance(transport::PeerId peer, Session& session);

    runtime::WriteMarks& marks_;
    transport::ReliableReceiver& receiver_;
    std::map<transport::PeerId, Session> sessions_;
    /// The sessions with acknowledgements since the last update().
    std::vector<transport::PeerId> fresh_;
    Instant next_survey_{};
    Instant sync_wanted_{};
};

}  // namespace weir::devices
