#include "cli/doctor/disk_speed.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "core/clock.h"
#include "core/error.h"
#include "core/hash.h"
#include "core/shared_memory.h"

namespace weir::doctor {

double measure_write_speed(const std::string& directory, ByteCount most) {
    const Fd file(::open(directory.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600));
    if (!file) {
        throw_errno("cannot make a file without a name there");
    }
    // A file system that refuses this is written through the page cache, by the recorder too.
    ::fcntl(file.get(), F_SETFL, O_DIRECT);
    const SharedMemory memory =
        SharedMemory::create("doctor", std::clamp<ByteCount>(most, page_size, 4 * mib));
    const ByteSpan block = memory.bytes();
    // Noise, since some file systems compress.
    for (std::size_t offset = 0; offset < block.size(); offset += sizeof(std::uint64_t)) {
        store(&block[offset], mix(1, offset));
    }
    const Instant start = now();
    ByteCount written = 0;
    do {
        const ssize_t size = ::write(file.get(), block.data(), block.size());
        if (size < 0) {
            throw_errno("cannot write there");
        }
        written += static_cast<ByteCount>(size);
    } while (written + block.size() <= most && now() - start < 500ms);
    if (::fdatasync(file.get()) != 0) {
        throw_errno("cannot sync there");
    }
    return static_cast<double>(written) / to_seconds(std::max<Duration>(now() - start, 1us));
}

}  // namespace weir::doctor
