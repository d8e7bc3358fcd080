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

/// Memory that direct I/O can use. Pages are taken as they are first touched.
class AlignedBytes {
public:
    explicit AlignedBytes(std::size_t size) {
        // On huge pages a large write is a few segments for the disk instead of a thousand.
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

/// What was written may not have reached the disk. A later sync that succeeds does not mend that.
class SyncError : public Error {
public:
    using Error::Error;
};

/// Appends to a file in whole blocks, with direct I/O where the file system has it. The last block is filled
/// up with zeros and written again with what follows, so small appends do not swell the file.
///
/// Every call throws Error when it fails. The object is then of no further use: open the file anew.
class BlockFile {
public:
    static constexpr std::size_t block = 4096;
    /// An append of at least this size is not copied if it is in_step().
    static constexpr std::size_t large = 512 * kib;

    /// Fails if the file exists.
    static BlockFile create(const std::string& path);
    /// Cuts the file to `size` bytes, and goes on from there.
    static BlockFile resume(const std::string& path, ByteCount size);

    ByteCount size() const { return written_ + staged_; }

    /// How many bytes must be appended before `data` for it to be in step with the file's blocks.
    std::size_t lag(ByteView data) const {
        return (reinterpret_cast<std::uintptr_t>(data.data()) - size()) % block;
    }
    bool in_step(ByteView data) const { return lag(data) == 0; }

    /// Takes bytes that may stay in memory until the next write().
    void append(ByteView data);
    /// Appends `data`, and returns when the file has everything.
    void write(ByteView data);

    /// Whether its path still leads to this file, and nobody has cut it short. True if that cannot be told.
    bool is_intact() const;

    /// Throws SyncError, also if the file has been removed.
    void sync();
    /// Cuts off the zeros behind the last write(), and syncs.
    void finish();

private:
    BlockFile(std::string path, int flags);

    void go_direct();
    void write_blocks(ByteView head, ByteView middle, ByteView tail);
    void flush();

    std::string path_;
    Fd fd_;
    /// Whole blocks that are final. `staging_` holds the `staged_` bytes behind them.
    ByteCount written_ = 0;
    AlignedBytes staging_;
    std::size_t staged_ = 0;
};

}  // namespace weir::recording
