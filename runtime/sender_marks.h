#pragma once

#include <map>

#include "core/containers.h"
#include "runtime/source.h"
#include "runtime/write_marks.h"

namespace weir::runtime {

/// Works out how far the messages of a source's senders have been written. It serves the sessions that ask
/// for that, and keeps nothing for a successor: the first mark of a new session covers the earlier ones.
class SenderMarks {
public:
    /// What must come true before a mark may cover a message.
    struct Condition {
        /// When the source received it.
        Instant received{};
        /// The frames of this group that completed before its acknowledgement must be written.
        std::optional<WriteMarks::Group> group;
        /// After that, the sinks must sync.
        bool sync = false;
    };

    explicit SenderMarks(WriteMarks marks) : marks_(std::move(marks)) { marks_.start_reading(); }

    void open(std::uint64_t peer) { sessions_[peer]; }
    void close(std::uint64_t peer) { sessions_.erase(peer); }

    /// Call it for each acknowledgement. `time` is after the message's frames have completed.
    void acknowledged(std::uint64_t peer, const Condition& condition, Instant time);
    /// Reports the marks that have moved to the source. Returns whether any have.
    bool update(Instant time, Source& source);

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
    bool advance(std::uint64_t peer, Session& session, Source& source);

    WriteMarks marks_;
    std::map<std::uint64_t, Session> sessions_;
    /// The sessions with acknowledgements since the last update().
    std::vector<std::uint64_t> fresh_;
    Instant next_survey_{};
    Instant sync_wanted_{};
};

}  // namespace weir::runtime
