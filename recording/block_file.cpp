#include "recording/block_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "core/error.h"

namespace weir::recording {
namespace {

constexpr std::size_t staging_size = BlockFile::large + 2 * BlockFile::block;

/// Returns whether direct I/O was on.
bool leave_direct(int fd) {
    const int flags = ::fcntl(fd, F_GETFL);
    return (flags & O_DIRECT) != 0 && ::fcntl(fd, F_SETFL, flags & ~O_DIRECT) == 0;
}

}  // namespace

BlockFile::BlockFile(std::string path, int flags)
    : path_(std::move(path)),
      fd_(::open(path_.c_str(), flags | O_RDWR | O_CLOEXEC, 0666)),
      // write() uses the extra block to pad the end of data that it does not copy.
      staging_(staging_size + block) {
    if (!fd_) {
        throw_errno("cannot open " + path_);
    }
}

void BlockFile::go_direct() {
    // Where this fails, the same writes go through the page cache.
    ::fcntl(fd_.get(), F_SETFL, O_DIRECT);
}

BlockFile BlockFile::create(const std::string& path) {
    BlockFile file(path, O_CREAT | O_EXCL);
    file.go_direct();
    return file;
}

BlockFile BlockFile::resume(const std::string& path, ByteCount size) {
    BlockFile file(path, 0);
    file.staged_ = size % block;
    file.written_ = size - file.staged_;
    const ssize_t got =
        ::pread(file.fd_.get(), file.staging_.data(), file.staged_, static_cast<off_t>(file.written_));
    if (got != static_cast<ssize_t>(file.staged_)) {
        throw_errno("cannot read " + path, got < 0 ? errno : EIO);
    }
    if (::ftruncate(file.fd_.get(), static_cast<off_t>(size)) != 0) {
        throw_errno("cannot truncate " + path);
    }
    file.go_direct();
    return file;
}

void BlockFile::write_blocks(ByteView head, ByteView middle, ByteView tail) {
    std::array<iovec, 3> pieces{};
    std::size_t count = 0;
    for (const ByteView piece : {head, middle, tail}) {
        if (!piece.empty()) {
            pieces[count++] = {const_cast<std::byte*>(piece.data()), piece.size()};
        }
    }
    auto offset = static_cast<off_t>(written_);
    for (std::size_t next = 0; next < count;) {
        ssize_t done = ::pwritev(fd_.get(), &pieces[next], static_cast<int>(count - next), offset);
        if (done <= 0) {
            const int code = done < 0 ? errno : EIO;
            // A disk with larger blocks, or a short write, can break the alignment that direct I/O needs.
            if (code == EINTR || (code == EINVAL && leave_direct(fd_.get()))) {
                continue;
            }
            throw_errno("cannot write " + path_, code);
        }
        offset += done;
        while (done > 0) {
            iovec& piece = pieces[next];
            const std::size_t step = std::min(piece.iov_len, static_cast<std::size_t>(done));
            piece = {static_cast<std::byte*>(piece.iov_base) + step, piece.iov_len - step};
            done -= static_cast<ssize_t>(step);
            next += piece.iov_len == 0 ? 1 : 0;
        }
    }
}

void BlockFile::flush() {
    const std::size_t padded = round_up(staged_, block);
    std::memset(staging_.data() + staged_, 0, padded - staged_);
    write_blocks({staging_.data(), padded}, {}, {});
    const std::size_t whole = staged_ / block * block;
    written_ += whole;
    staged_ -= whole;
    std::memmove(staging_.data(), staging_.data() + whole, staged_);
}

void BlockFile::append(ByteView data) {
    while (!data.empty()) {
        if (staged_ == staging_size) {
            flush();
        }
        const std::size_t size = std::min(data.size(), staging_size - staged_);
        std::memcpy(staging_.data() + staged_, data.data(), size);
        staged_ += size;
        data = data.subspan(size);
    }
}

void BlockFile::write(ByteView data) {
    if (data.size() < large || !in_step(data)) {
        append(data);
        flush();
        return;
    }
    const std::size_t lead = round_up(staged_, block) - staged_;
    append(data.first(lead));
    const ByteView middle = data.subspan(lead, (data.size() - lead) / block * block);
    const ByteView rest = data.subspan(lead + middle.size());
    std::byte* const tail = staging_.data() + staging_size;
    std::memcpy(tail, rest.data(), rest.size());
    std::memset(tail + rest.size(), 0, block - rest.size());

    write_blocks({staging_.data(), staged_}, middle, {tail, round_up(rest.size(), block)});
    written_ += staged_ + middle.size();
    staged_ = 0;
    append(rest);
}

bool BlockFile::is_intact() const {
    struct stat ours {};
    struct stat named {};
    if (::fstat(fd_.get(), &ours) != 0) {
        return true;
    }
    if (::stat(path_.c_str(), &named) != 0) {
        return errno != ENOENT && errno != ENOTDIR;
    }
    return named.st_dev == ours.st_dev && named.st_ino == ours.st_ino &&
           static_cast<ByteCount>(ours.st_size) >= written_;
}

void BlockFile::sync() {
    if (::fdatasync(fd_.get()) != 0) {
        const std::string cause = errno_text();
        throw SyncError("cannot sync " + path_ + ": " + cause);
    }
    struct stat status {};
    // Some network file systems show no links for any file.
    if (::fstat(fd_.get(), &status) == 0 && status.st_nlink == 0 && ::access(path_.c_str(), F_OK) != 0) {
        throw SyncError("cannot sync " + path_ + ": someone has removed it");
    }
}

void BlockFile::finish() {
    if (::ftruncate(fd_.get(), static_cast<off_t>(size())) != 0) {
        throw_errno("cannot truncate " + path_);
    }
    sync();
}

}  // namespace weir::recording
