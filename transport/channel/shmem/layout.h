#pragma once

// What two shmem sockets say to each other: a greeting each on their Unix socket, and then messages as
// handles of kind `note` on one link for each direction.

#include "core/bytes.h"
#include "transport/link/batch.h"

namespace weir::transport::shmem {

inline constexpr std::uint32_t greeting_magic = 0x4d485357;
inline constexpr std::uint32_t greeting_version = 1;

/// The connecting end greets first. The identity follows; in a refusal, the cause. An end that takes messages
/// passes the socket on which its peer is to start the link.
struct ShmemGreeting {
    std::uint32_t magic = greeting_magic;
    std::uint32_t version = greeting_version;
    /// A SocketType.
    std::uint16_t type = 0;
    std::uint16_t refuses = 0;
    /// A link's credit is the lesser of its sender's and its receiver's.
    std::uint32_t snd_buf_size = 0;
    std::uint32_t rcv_buf_size = 0;
};
static_assert(sizeof(ShmemGreeting) == 20);

/// What a handle's bytes are. It travels in Handle::first.
enum class HandleForm : std::uint8_t {
    /// A message's only part.
    single,
    /// A PartRow for each part of a message.
    table,
    /// The start of a split message, which is each part's size in 8 bytes and then its bytes. No size is cut
    /// in two. Handle::floor is the message's payload, and Handle::arrival the number of its parts.
    first_piece,
    next_piece,
};

struct PartRow {
    std::uint64_t offset;
    std::uint64_t size;
};
static_assert(sizeof(PartRow) == 16);

/// A message with more counts as oversized.
inline constexpr std::size_t max_parts = 1U << 20U;

/// How much of an arena one receiver may keep in the parts that it hands out. Beyond that it hands out
/// copies, so a sender that has more than this open is sure to get some back.
constexpr ByteCount lending_limit(ByteCount arena_size) {
    return arena_size / 4;
}

constexpr Handle make_handle(HandleForm form, std::uint64_t offset, std::size_t size) {
    return {.first = static_cast<std::uint64_t>(form),
            .offset = offset,
            .bytes = static_cast<std::uint32_t>(size),
            .kind = HandleKind::note};
}

}  // namespace weir::transport::shmem
