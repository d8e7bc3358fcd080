#pragma once

#include <memory>
#include <string_view>

#include "core/bytes.h"
#include "core/fd.h"

namespace weir {

/// A memfd and its mapping. It has no name in any file system, and goes with its last holder.
class SharedMemory {
public:
    enum class Access { read, write };
    enum class Pages {
        /// Taken from the system as they are first touched.
        on_demand,
        /// Taken at once, as huge pages where the host can give them.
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

    /// From now on nobody can make a writable mapping. Those that exist stay writable.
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

/// Takes all the pages of an unused part of shared memory, so that no later write waits for one. The part
/// starts at a page.
void take_pages(ByteSpan memory);

}  // namespace weir
