#pragma once

#include <string>
#include <vector>

#include "core/error.h"
#include "core/fd.h"
#include "recording/chunk_buffer.h"
#include "recording/layout.h"

namespace weir::recording {

/// Written data may not have reached the disk. A later successful sync does not fix that.
class SyncError : public Error {
public:
    using Error::Error;
};

/// What a file's footer is made from. It outlives the RecordingFile that adds to it.
struct FileContents {
    std::uint32_t tag = 0;
    Catalog catalog;
    std::vector<Extent> index;

    ByteCount footer_size(std::size_t more_rows = 0) const {
        return recording::footer_size(catalog, index.size() + more_rows);
    }
};

/// A recording file that is open for writing. It appends in whole blocks, with direct I/O if the file system
/// supports it. The last block is padded with zeros and later rewritten with the data that follows, so small
/// appends do not inflate the file.
///
/// Every call throws Error on failure. The object is then unusable, and the file must be opened again.
class RecordingFile {
public:
    static constexpr std::size_t block = 4096;
    /// The most padding that goes before the chunks of one write.
    static constexpr std::size_t longest_padding = block + sizeof(ChunkHead);

    /// What a write has added.
    struct Written {
        /// An unframed note counts as one frame.
        std::uint64_t frames = 0;
        bool catalog_changed = false;
    };

    /// Fails if the file exists.
    static RecordingFile create(const std::string& path, FileContents& contents);
    /// Truncates the file to `size` bytes, and continues from there.
    static RecordingFile resume(const std::string& path, FileContents& contents, ByteCount size);

    ByteCount size() const { return written_ + staged_; }

    /// Appends `data`, which may stay buffered until the next write.
    void append(ByteView data);

    /// The same for whole chunks, which it also adds to the index.
    void append_indexed(ByteView chunks);

    /// How many bytes of the queue's next chunks fit, if the finished file may have `limit` bytes. It stops
    /// after the chunk that reaches `most` bytes. `is_new` says that the file has had no write yet.
    std::size_t fitting(const ChunkQueue& queue, std::size_t most, ByteCount limit, bool is_new) const;
    /// If `chunks` is large, appends a padding chunk of a few KiB, so that write_chunks() need not copy it.
    void align(ByteView chunks);
    /// Appends whole chunks, and returns once all buffered bytes are written.
    Written write_chunks(ByteView chunks);

    /// Whether the path still refers to this file, and nobody has truncated it. True if that is unknown.
    bool is_intact() const;

    /// Throws SyncError on failure, or if the file has been removed.
    void sync();
    /// Writes the footer with those ChunkHead flags, cuts off the padding, and syncs.
    void finish(std::uint32_t flags = 0);

private:
    RecordingFile(std::string path, FileContents& contents, int flags);

    /// How many bytes must be appended first for `data` to have the same block alignment in memory and file.
    std::size_t lag(ByteView data) const {
        return (reinterpret_cast<std::uintptr_t>(data.data()) - size()) % block;
    }

    void write(ByteView data);
    void go_direct();
    void write_blocks(ByteView head, ByteView middle, ByteView tail);
    void flush();

    std::string path_;
    FileContents* contents_;
    Fd fd_;
    /// The size of the completed blocks. `staging_` holds the `staged_` bytes after them.
    ByteCount written_ = 0;
    AlignedBytes staging_;
    std::size_t staged_ = 0;
};

/// Writes frames and notes as one complete recording, and returns once it is on the disk. It blocks and holds
/// a copy of all the frames, so it is for small files. Throws Error, also when `path` exists.
void write_recording(const std::string& path, const RecordingOrigin& origin,
                     std::span<const transport::Batch> batches);

}  // namespace weir::recording
