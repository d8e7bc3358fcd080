#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <memory>
#include <new>

#include "core/bytes.h"

namespace weir {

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

}  // namespace weir
