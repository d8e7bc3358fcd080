#pragma once

// Frames as acknowledged messages. docs/reference/wire-format.md has the bytes.

#include "transport/channel/message.h"
#include "transport/link/batch.h"

namespace weir::devices::frame_wire {

enum class Kind : std::uint32_t { hello = 1, stream, frames, packed, note, hurry, end, sync, settled };

// What Head::first says in messages without frames. A peer that knows none of it sends 0 and ignores it.

/// In `hello`: the sender wants marks of how far its frames are written. Only a receiver that answers with
/// its id gets `sync` and `settled`.
inline constexpr std::uint64_t wants_marks = 1;
/// In `hurry`: from here on the sender is paused or held back; or it is not any more.
inline constexpr std::uint64_t stalls = 1;
inline constexpr std::uint64_t flows = 2;
/// In `end`: the sender's supervisor has died, so its run was cut short.
inline constexpr std::uint64_t cut_short = 1;

inline constexpr std::uint32_t magic = 0x31524657;
/// The most bytes in the body of a `hello` or a `stream`.
inline constexpr ByteCount longest_description = 64 * kib;

/// The first part of each message.
struct Head {
    std::uint32_t magic = frame_wire::magic;
    Kind kind = Kind::hello;
    /// In a `hello` and an `end`, the sender's id.
    std::uint64_t stream = 0;
    std::uint64_t branch = 0;
    std::uint64_t first = 0;
    std::uint64_t floor = 0;
    WallTime arrival = 0;
    std::uint32_t count = 0;
    std::uint32_t bytes = 0;
    /// Of each frame, if there is no table; of the longest, if they are packed.
    std::uint32_t length = 0;
    std::uint32_t codec = 0;
};
static_assert(sizeof(Head) == 64 && offsetof(Head, count) == 48);

struct Row {
    std::uint32_t length;
    std::uint32_t delay;
};
static_assert(sizeof(Row) == 8);

/// A head, an empty table and a body.
std::vector<transport::Part> encode(const Head& head, ByteView body = {});
std::vector<transport::Part> encode_stream(const transport::StreamInfo& info, std::uint64_t branch);
/// Long runs of frames stay where they are, and hold `pool_owner`. All else is copied.
std::vector<transport::Part> encode_batch(const transport::Batch& batch, transport::PartOwner& pool_owner);

/// A message that has been checked: its lengths add up, and no frame spans two parts.
class Reader {
public:
    /// `message` outlives it. Throws Error with the cause.
    explicit Reader(const transport::Message& message);

    const Head& head() const { return head_; }
    /// The body of a message of any kind but `frames`.
    ByteView body() const { return parts_.front().bytes(); }
    std::uint32_t shortest() const { return shortest_; }
    /// The most bytes that must lie together.
    std::uint32_t longest() const { return longest_; }

    /// Frame `index`, which may not be lower than the last one asked for.
    ByteView frame(std::uint32_t index);
    WallTime arrival(std::uint32_t index) const { return head_.arrival + row(index).delay; }

private:
    Row row(std::uint32_t index) const {
        return table_.empty() ? Row{head_.length, 0} : load<Row>(table_.data() + index * sizeof(Row));
    }
    void check_frames();

    Head head_;
    ByteView table_;
    std::span<const transport::Part> parts_;
    std::uint32_t shortest_ = UINT32_MAX;
    std::uint32_t longest_ = 0;

    /// Where frame `index_` starts.
    std::uint32_t index_ = 0;
    std::size_t part_ = 0;
    std::size_t offset_ = 0;
};

}  // namespace weir::devices::frame_wire
