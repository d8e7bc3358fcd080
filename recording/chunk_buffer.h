#pragma once

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>
#include <vector>

#include "recording/layout.h"

namespace weir::recording {

/// Memory aligned for direct I/O. Pages are allocated when first touched.
class AlignedBytes {
public:
    explicit AlignedBytes(std::size_t size) {
        // With huge pages, a large write reaches the disk as a few segments instead of a thousand.
        constexpr std::size_t huge_page = 2 * mib;
        const std::size_t alignment = size >= huge_page ? huge_page : page_size;
        size_ = round_up(size, alignment);
        data_.reset(static_cast<std::byte*>(std::aligned_alloc(alignment, size_)));
        if (!data_) {
            throw std::bad_alloc();
        }
        if (alignment == huge_page) {
            ::madvise(data_.get(), size_, MADV_HUGEPAGE);
        }
    }

    std::byte* data() const { return data_.get(); }
    std::size_t size() const { return size_; }

private:
    struct Free {
        void operator()(std::byte* data) const { std::free(data); }
    };

    std::unique_ptr<std::byte, Free> data_;
    std::size_t size_;
};

/// A frame chunk is closed at this size, so one damaged byte loses at most this much.
inline constexpr std::size_t usual_chunk_size = 256 * kib;

/// Builds chunks in memory. A chunk's bytes do not depend on its position in the file.
class ChunkBuffer {
public:
    /// The buffer grows past `capacity` if necessary. Only a chunk with a single frame exceeds `chunk_size`.
    ChunkBuffer(std::uint32_t tag, std::size_t capacity, std::size_t chunk_size = usual_chunk_size);

    /// Copies a batch of any kind.
    void add(const transport::Batch& batch);

    void add_stream(const transport::StreamInfo& stream);
    void add_note(const transport::Batch& note);

    /// Copies up to `count` frames from `index` on into one chunk. It uses the open chunk if that has room
    /// and is of the same stream. Returns how many frames it copied, which is at least one.
    std::uint32_t add_frames(const transport::Batch& batch, std::uint32_t index, std::uint32_t count);

    std::size_t size() const { return size_; }

    /// Closes the open chunk, and returns all the chunks. The result is page-aligned.
    ByteView seal();
    void clear();

private:
    std::byte* extend(std::size_t size);
    void add_chunk(ChunkHead head, ByteView body);
    /// Copies a packed batch as a chunk of its own. Throws Error if it is too short to be one.
    void add_packed(const transport::Batch& batch);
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

/// A ring of chunk buffers. One thread fills them, and a second thread writes them.
class ChunkQueue {
public:
    static constexpr std::size_t buffer_count = 4;
    /// A buffer is full at this size. It has as much room again for the batch that fills it.
    static constexpr std::size_t buffer_size = 4 * mib;

    ChunkQueue(std::uint32_t tag, std::size_t chunk_size);

    // For the thread that fills.

    bool has_room() const { return !full_ && submitted() - recycled_ < buffer_count; }
    /// Copies the batch, after its stream's description if the stream is new.
    void add(const transport::Batch& batch);
    /// Whether the buffer that is being filled must be submitted before the next batch.
    bool full() const { return full_; }
    /// Passes that buffer to the writing thread.
    void submit();
    /// Empties the buffers that have been written, and returns whether there were any.
    bool recycle();
    bool all_recycled() const { return recycled_ == submitted(); }
    /// The frames and notes in the buffers that have not been recycled.
    std::uint64_t pending() const { return pending_; }
    /// Drops all that is unwritten. The writing thread must leave the queue alone meanwhile.
    void discard();

    // For the thread that writes.

    bool has_submitted() const { return written() != submitted_.load(std::memory_order_acquire); }
    /// The rest of the oldest submitted buffer.
    ByteView unwritten() const { return slots_[written() % buffer_count].chunks.subspan(offset_); }
    void advance(std::size_t size) { offset_ += size; }
    bool is_buffer_written() const { return unwritten().empty(); }
    /// Gives the written buffer back to the thread that fills.
    void release();

private:
    struct Slot {
        ChunkBuffer buffer;
        /// The buffer's content, once it is submitted.
        ByteView chunks;
        std::uint64_t frames = 0;
        std::size_t batches = 0;
    };

    std::uint64_t submitted() const { return submitted_.load(std::memory_order_relaxed); }
    std::uint64_t written() const { return written_.load(std::memory_order_acquire); }
    void clear_slot(Slot& slot);

    std::vector<Slot> slots_;
    /// Counts of buffers: recycled_ <= written_ <= submitted_.
    std::uint64_t recycled_ = 0;
    std::atomic<std::uint64_t> written_{0};
    std::atomic<std::uint64_t> submitted_{0};
    std::uint64_t pending_ = 0;
    bool full_ = false;
    /// The ids of the streams that have been described.
    std::vector<std::uint64_t> described_;
    /// How much of the oldest submitted buffer is written.
    std::size_t offset_ = 0;
};

}  // namespace weir::recording
