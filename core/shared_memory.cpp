#include "core/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <boost/interprocess/mapped_region.hpp>

#include "core/error.h"

namespace weir {
namespace {

namespace ipc = boost::interprocess;

constexpr ByteCount huge_page_size = 2 * mib;

/// What mapped_region asks of the thing that it maps.
struct Mappable {
    int fd;
    ipc::mapping_handle_t get_mapping_handle() const { return {fd, false}; }
};

Fd make_memfd(const std::string& name, ByteCount size, unsigned flags) {
    Fd fd(::memfd_create(name.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING | flags));
    if (!fd || ::ftruncate(fd.get(), static_cast<off_t>(size)) != 0 ||
        ::fcntl(fd.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) != 0) {
        return {};
    }
    return fd;
}

/// Takes address space at a multiple of the huge page size, for a mapping to replace. Null if there is none.
std::byte* reserve_aligned(ByteCount size) {
    void* const room = ::mmap(nullptr, size + huge_page_size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) {
        return nullptr;
    }
    const auto address = reinterpret_cast<std::uintptr_t>(room);
    const ByteCount before = round_up(address, huge_page_size) - address;
    std::byte* const start = static_cast<std::byte*>(room) + before;
    ::munmap(room, before);
    ::munmap(start + size, huge_page_size - before);
    return start;
}

}  // namespace

// Since Linux 6.1 the pages can be transparent huge pages, on a host that is not set up for any. The kernel
// makes one wherever a first small page is there, and small ones fill what it leaves.
void take_pages(ByteSpan memory) {
    // MADV_COLLAPSE, which glibc 2.36 does not name.
    constexpr int collapse = 25;
    const auto touch = [memory](ByteCount step) {
        for (ByteCount offset = 0; offset < memory.size(); offset += step) {
            static_cast<volatile std::byte&>(memory[offset]) = std::byte{0};
        }
    };
    touch(huge_page_size);
    ::madvise(memory.data(), memory.size(), collapse);
    if (::madvise(memory.data(), memory.size(), MADV_POPULATE_WRITE) != 0) {
        touch(page_size);
    }
}

struct SharedMemory::Region {
    ipc::mapped_region mapped;
};

SharedMemory::SharedMemory() = default;
SharedMemory::SharedMemory(SharedMemory&&) noexcept = default;
SharedMemory& SharedMemory::operator=(SharedMemory&&) noexcept = default;
SharedMemory::~SharedMemory() = default;

SharedMemory SharedMemory::create(std::string_view label, ByteCount size, Pages pages) {
    const std::string name = "weir-" + std::string(label.substr(0, 200));
    const bool prefault = pages == Pages::prefaulted;
    SharedMemory memory;
    if (prefault && size >= huge_page_size) {
        const ByteCount whole = round_up(size, huge_page_size);
        Fd huge = make_memfd(name, whole, MFD_HUGETLB);
        if (huge && ::fallocate(huge.get(), 0, 0, static_cast<off_t>(whole)) == 0) {
            memory.fd_ = std::move(huge);
        }
    }
    if (!memory.fd_) {
        memory.fd_ = make_memfd(name, round_up(size, page_size), 0);
        if (!memory.fd_) {
            throw_errno("cannot make " + std::to_string(size) + " bytes of shared memory for " + name);
        }
    }
    memory.map(Access::write);
    if (prefault) {
        take_pages(memory.bytes());
    }
    return memory;
}

SharedMemory SharedMemory::open(Fd fd, Access access) {
    const int seals = ::fcntl(fd.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
        throw Error("a peer passed memory that is not sealed against shrinking");
    }
    SharedMemory memory;
    memory.fd_ = std::move(fd);
    memory.map(access);
    return memory;
}

void SharedMemory::map(Access access) {
    struct stat status {};
    ::fstat(fd(), &status);
    const auto size = static_cast<ByteCount>(status.st_size);
    // Reserved pages may be of 1 GiB, and for those the kernel finds the place.
    const bool align = size >= huge_page_size && static_cast<ByteCount>(status.st_blksize) <= huge_page_size;
    std::byte* const place = align ? reserve_aligned(round_up(size, page_size)) : nullptr;
    const int flags = place != nullptr ? MAP_FIXED : 0;
    try {
        const ipc::mode_t mode = access == Access::write ? ipc::read_write : ipc::read_only;
        region_ =
            std::make_unique<Region>(Region{ipc::mapped_region(Mappable{fd()}, mode, 0, 0, place, flags)});
    } catch (const ipc::interprocess_exception& error) {
        throw Error(std::string("cannot map shared memory: ") + error.what());
    }
    bytes_ = {static_cast<std::byte*>(region_->mapped.get_address()), region_->mapped.get_size()};
}

void SharedMemory::seal_writes() {
    if (::fcntl(fd(), F_ADD_SEALS, F_SEAL_FUTURE_WRITE | F_SEAL_SEAL) != 0) {
        throw_errno("cannot seal shared memory");
    }
}

}  // namespace weir
