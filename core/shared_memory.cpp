#include "core/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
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

}  // namespace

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
    memory.map(Access::write, prefault ? MAP_POPULATE : 0);
    return memory;
}

SharedMemory SharedMemory::open(Fd fd, Access access) {
    const int seals = ::fcntl(fd.get(), F_GET_SEALS);
    if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
        throw Error("a peer passed memory that is not sealed against shrinking");
    }
    SharedMemory memory;
    memory.fd_ = std::move(fd);
    memory.map(access, 0);
    return memory;
}

void SharedMemory::map(Access access, int flags) {
    try {
        const ipc::mode_t mode = access == Access::write ? ipc::read_write : ipc::read_only;
        region_ =
            std::make_unique<Region>(Region{ipc::mapped_region(Mappable{fd()}, mode, 0, 0, nullptr, flags)});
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
