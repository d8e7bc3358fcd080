#pragma once

#include <deque>

#include "core/endpoint.h"
#include "recording/unframed_cursor.h"

namespace weir::recording {

/// Tells which board sent a frame, in a stream whose boards were told apart by address. It must not outlive
/// its Recording.
class SenderCursor {
public:
    SenderCursor(const Recording& recording, std::size_t stream);

    /// The addresses of the stream's sources. Empty if its boards were not told apart by address.
    const std::vector<IpAddress>& addresses() const { return addresses_; }

    /// It is quick if the numbers rise. The result is empty if the recording lacks the note that would tell.
    IpAddress sender_of(std::uint64_t frame);
    /// Whether any result has been empty.
    bool has_met_unknown() const { return has_met_unknown_; }

private:
    /// The sender from this frame on. It is empty where notes are absent.
    struct Change {
        std::uint64_t frame = 0;
        IpAddress sender;
    };

    /// Adds the changes of the next note, and returns false at the end.
    bool read_note();

    const Recording& recording_;
    std::size_t stream_;
    std::vector<IpAddress> addresses_;
    std::optional<UnframedCursor> notes_;
    std::uint64_t next_index_ = 0;
    bool has_met_unknown_ = false;
    /// The first holds for the frame that was last asked for.
    std::deque<Change> changes_;
};

}  // namespace weir::recording
