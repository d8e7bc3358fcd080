#pragma once

#include "recording/block_file.h"
#include "recording/layout.h"

namespace weir::recording {

/// The size at which a frame chunk is closed, and so the most that one damaged byte costs.
inline constexpr std::size_t usual_chunk_size = 256 * kib;

/// Builds chunks in memory. They do not depend on where in a file they will stand.
class ChunkBuffer {
public:
    /// It grows past `capacity` when it must. A chunk's frames exceed `chunk_size` only if there is just one.
    ChunkBuffer(std::uint32_t tag, std::size_t capacity, std::size_t chunk_size = usual_chunk_size);

    void add_stream(const transport::StreamInfo& stream);
    void add_note(const transport::Batch& note);

    /// Copies frames from `index` on into one chunk, which is the open one if that has room and is of the
    /// same stream. Returns how many of the `count` it took: at least one.
    std::uint32_t add_frames(const transport::Batch& batch, std::uint32_t index, std::uint32_t count);

    /// Copies a packed batch as a chunk of its own. Throws Error if it is too short to be one.
    void add_packed(const transport::Batch& batch);

    /// Where the chunk starts that frames were last added to.
    std::size_t chunk_offset() const { return chunk_offset_; }
    std::size_t size() const { return size_; }

    /// Closes the open chunk, and returns all the chunks. They start on a page.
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

    /// The open chunk, if it has frames. Its table waits apart until the chunk closes.
    ChunkHead head_;
    std::size_t chunk_offset_ = 0;
    Bytes table_;
    FrameRun last_row_;
    FrameRun run_;
};

}  // namespace weir::recording
