#pragma once

#include "format/unframed.h"
#include "recording/contents.h"

namespace weir::recording {

/// Iterates over one stream's unframed notes in serial order, without duplicates. It must not outlive its
/// Recording.
class UnframedCursor {
public:
    /// It starts at the serial `from`.
    UnframedCursor(const Recording& recording, std::size_t stream, std::uint64_t from);

    /// The next note, or nothing at the end. Its pieces are valid until the next call. Damaged chunks are
    /// skipped and added to Recording::damage(). Throws Error if a file has disappeared.
    std::optional<format::UnframedNote> next();
    /// The serial of the note that next() has given.
    std::uint64_t serial() const { return next_ - 1; }

private:
    /// An extent, or one of the chunks that were found in it.
    struct Input {
        const Recording::Contents::Stretch* stretch = nullptr;
        std::optional<ChunkHead> head;
        ByteCount offset = 0;
    };

    ChunkFile& open(std::size_t file);

    Recording::Contents& contents_;
    std::uint64_t stream_;
    /// Notes below this serial have been given, or are not wanted.
    std::uint64_t next_;
    /// By the lowest serial that each may give.
    std::multimap<std::uint64_t, Input> queue_;
    std::optional<ChunkFile> open_;
    std::size_t open_file_ = 0;
    Bytes body_;
};

}  // namespace weir::recording
