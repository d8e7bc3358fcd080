#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>
#include <string>

#include "core/bytes.h"
#include "core/error.h"
#include "core/fd.h"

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

/// Written data may not have reached the disk. A later successful sync does not fix that.
class SyncError : public Error {
public:
    using Error::Error;
};

/// Appends to a file in whole blocks, with direct I/O if the file system supports it. The last block is
/// padded with zeros and later rewritten with the data that follows, so small appends do not inflate the
/// file.
///
/// Every call throws Error on failure. The object is then unusable, and the file must be opened again.
class BlockFile {
public:
    static constexpr std::size_t block = 4096;
    /// write() does not copy data of at least this size that is in_step().
    static constexpr std::size_t large = 512 * kib;

    /// Fails if the file exists.
    static BlockFile create(const std::string& path);
    /// Truncates the file to `size` bytes, and continues from there.
    static BlockFile resume(const std::string& path, ByteCount size);

    ByteCount size() const { return written_ + staged_; }

    /// How many bytes must be appended first for `data` to have the same block alignment in memory and file.
    std::size_t lag(ByteView data) const {
        return (reinterpret_cast<std::uintptr_t>(data.data()) - size()) % block;
    }
    bool in_step(ByteView data) const { return lag(data) == 0; }

    /// Appends `data`, which may stay buffered until the next write().
    void append(ByteView data);
    /// Appends `data`, and returns once all buffered bytes are written.
    void write(ByteView data);

    /// Whether the path still refers to this file, and nobody has truncated it. True if that is unknown.
    bool is_intact() const;

    /// Throws SyncError on failure, or if the file has been removed.
    void sync();
    /// Truncates the padding after the last write(), and syncs.
    void finish();

private:
    BlockFile(std::string path, int flags);

    void go_direct();
    void write_blocks(ByteView head, ByteView middle, ByteView tail);
    void flush();

    std::string path_;
    Fd fd_;
    /// The size of the completed blocks. `staging_` holds the `staged_` bytes after them.
    ByteCount written_ = 0;
    AlignedBytes staging_;
    std::size_t staged_ = 0;
};

}  // namespace weir::recording
