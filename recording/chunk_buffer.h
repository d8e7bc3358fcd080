#pragma once

#include "recording/block_file.h"
#include "recording/layout.h"

namespace weir::recording {

/// A frame chunk is closed at this size, so one damaged byte loses at most this much.
inline constexpr std::size_t usual_chunk_size = 256 * kib;

/// Builds chunks in memory. A chunk's bytes do not depend on its position in the file.
class ChunkBuffer {
public:
    /// The buffer grows past `capacity` if necessary. Only a chunk with a single frame exceeds `chunk_size`.
    ChunkBuffer(std::uint32_t tag, std::size_t capacity, std::size_t chunk_size = usual_chunk_size);

    void add_stream(const transport::StreamInfo& stream);
    void add_note(const transport::Batch& note);

    /// Copies up to `count` frames from `index` on into one chunk. It uses the open chunk if that has room
    /// and is of the same stream. Returns how many frames it copied, which is at least one.
    std::uint32_t add_frames(const transport::Batch& batch, std::uint32_t index, std::uint32_t count);

    /// Copies a packed batch as a chunk of its own. Throws Error if it is too short to be one.
    void add_packed(const transport::Batch& batch);

    /// The offset of the chunk that frames were last added to.
    std::size_t chunk_offset() const { return chunk_offset_; }
    std::size_t size() const { return size_; }

    /// Closes the open chunk, and returns all the chunks. The result is page-aligned.
    ByteView seal();
    void clear();

private:
    std::byte* extend(std::size_t size);
    void add_chunk(ChunkHead head, ByteView body);
    std::size_t room() const;
    void add_run(const FrameRun& run);
    void flush_run();

    std::uint32_t tag_;
    std::size_t chunk_size_;
    AlignedBytes memory_;
    std::size_t size_ = 0;

    /// The open chunk, if it has frames. Its table is built separately and appended when the chunk closes.
    ChunkHead head_;
    std::size_t chunk_offset_ = 0;
    Bytes table_;
    FrameRun last_row_;
    FrameRun run_;
};

}  // namespace weir::recording
