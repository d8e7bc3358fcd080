#pragma once

#include <memory>
#include <string_view>

#include "core/bytes.h"
#include "core/fd.h"

namespace weir {

/// A memfd and its mapping. It has no name in any file system, and is freed when its last user closes it.
class SharedMemory {
public:
    enum class Access { read, write };
    enum class Pages {
        /// Allocated when first touched.
        on_demand,
        /// Allocated at once, as huge pages if the host has them.
        prefaulted
    };

    /// Zeroed, writable memory of at least `size` bytes, which can neither shrink nor grow.
    static SharedMemory create(std::string_view label, ByteCount size, Pages pages = Pages::on_demand);

    /// Maps memory that create() made in another process. Throws Error if it could shrink under us.
    static SharedMemory open(Fd fd, Access access);

    SharedMemory();
    SharedMemory(SharedMemory&&) noexcept;
    SharedMemory& operator=(SharedMemory&&) noexcept;
    ~SharedMemory();

    /// Forbids new writable mappings. Existing mappings stay writable.
    void seal_writes();

    ByteSpan bytes() const { return bytes_; }
    int fd() const { return fd_.get(); }

    template <class Layout>
    Layout& as() const {
        return *reinterpret_cast<Layout*>(bytes_.data());
    }

private:
    struct Region;

    void map(Access access);

    Fd fd_;
    std::unique_ptr<Region> region_;
    ByteSpan bytes_;
};

/// Prefaults an unused range of shared memory, so that no later write causes a page fault. The range must
/// start at a page boundary.
void take_pages(ByteSpan memory);

}  // namespace weir
