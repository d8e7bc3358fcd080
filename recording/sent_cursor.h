#pragma once

#include <deque>

#include "core/endpoint.h"
#include "recording/reader.h"

namespace weir::recording {

/// Iterates in order over everything that a board sent: a stream's frames, and the unframed bytes between
/// them. A datagram is returned in one piece, as the board sent it. The cursor must not outlive its
/// Recording.
class SentCursor {
public:
    /// All zeros is the start. A cursor opened at a piece's `after` returns the pieces that follow it.
    struct Position {
        /// The least number that the next frame can have.
        std::uint64_t frame = 0;
        /// An unframed note's serial, and how many of its pieces are done.
        std::uint64_t note = 0;
        std::uint64_t pieces = 0;
    };

    enum class Kind : std::uint8_t {
        /// A frame of a byte stream, or one whose datagram is not known.
        frame,
        /// A datagram that divided into frames, with its padding.
        datagram,
        /// The rest are as in UnframedKind.
        malformed,
        cut_datagram,
        skipped,
        too_large,
        padding,
        stream_break,
        transfer_end,
        pause,
        header,
        /// The recording lacks frames or other bytes here.
        hole,
    };

    struct Sent {
        Kind kind;
        ByteView bytes;
        WallTime arrival;
        Position after;
        /// Set only where boards were told apart by address. After a resume, it is empty until it changes.
        IpAddress sender;
    };

    /// A datagram of several frames is split after the frame that takes it past `longest_datagram`.
    SentCursor(const Recording& recording, std::size_t stream, Position from,
               std::size_t longest_datagram = SIZE_MAX);

    /// The next pieces, or none at the end, valid until the next call. Damage is skipped as in FrameCursor.
    std::span<const Sent> next();

    /// How many frames it has given, alone or in datagrams.
    std::uint64_t frames() const { return frames_given_; }

private:
    /// The next frame and the next piece, or null at their end.
    const RecordedFrame* peek_frame();
    const format::UnframedPiece* peek_piece();
    void pop_frame();
    void pop_piece();

    void give(Kind kind, ByteView bytes, WallTime arrival) {
        sent_.push_back({kind, bytes, arrival, position_, sender_});
    }
    /// Each of these advances the cursor, but may produce no output.
    void give_frames(std::uint64_t before);
    void give_piece(const format::UnframedPiece& piece);
    void give_datagram(const format::UnframedPiece& borders);
    void give_malformed();
    /// Puts the next piece, and those that continue it, into `joined_`. Returns the head of the last.
    format::UnframedHead join_pieces();
    /// Returns whether frames are absent before the next one.
    bool give_hole();

    Kind frame_kind_;
    std::size_t longest_datagram_;
    Position position_;
    FrameCursor frames_;
    std::span<const RecordedFrame> unread_;
    std::uint64_t frames_given_ = 0;

    UnframedCursor notes_;
    std::optional<format::UnframedNote> note_;
    std::size_t next_piece_ = 0;
    /// A note is absent just before the next piece.
    bool lacks_note_ = false;

    /// A stream that ended as one source must not be split by the addresses of its trial.
    bool gives_senders_ = true;
    IpAddress sender_;
    IpAddress malformed_sender_;

    Bytes joined_;
    std::vector<Sent> sent_;
};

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
