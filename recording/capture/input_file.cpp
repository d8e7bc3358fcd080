#include "recording/capture/input_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>

#include "core/error.h"

namespace weir::recording {

struct InputFile::Gzip {
    Gzip() {
        constexpr int gzip_wrapper = 16;
        if (::inflateInit2(&stream, MAX_WBITS + gzip_wrapper) != Z_OK) {
            throw std::bad_alloc();
        }
    }
    Gzip(const Gzip&) = delete;
    Gzip& operator=(const Gzip&) = delete;
    ~Gzip() { ::inflateEnd(&stream); }

    z_stream stream{};
    std::array<std::byte, 64 * kib> packed;
    /// The file offset just after the data in `packed`.
    std::uint64_t fetched = 0;
    bool ended = false;
    bool damaged = false;
};

InputFile::InputFile(const std::string& path)
    // Without O_NONBLOCK, opening a FIFO would wait for a writer.
    : path_(path), fd_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    struct stat status {};
    if (!fd_ || ::fstat(fd_.get(), &status) != 0) {
        throw_errno("cannot read " + path);
    }
    if (!S_ISREG(status.st_mode)) {
        throw Error("cannot read " + path + ": it is not a regular file");
    }
    ::posix_fadvise(fd_.get(), 0, 0, POSIX_FADV_SEQUENTIAL);
    if (starts_member(0)) {
        // Random data breaks the rules of deflate within a few hundred bytes.
        std::array<std::byte, 4 * kib> trial;
        rewind();
        const std::size_t size = unpack(trial);
        const bool sound = !gzip_->damaged && (size != 0 || flaw_.empty());
        rewind();
        if (!sound && !has_usual_header()) {
            gzip_.reset();
        }
    }
}

InputFile::~InputFile() = default;

std::size_t InputFile::read_at(std::uint64_t offset, ByteSpan into) const {
    std::size_t done = 0;
    while (done < into.size()) {
        const ssize_t got =
            ::pread(fd_.get(), &into[done], into.size() - done, static_cast<off_t>(offset + done));
        if (got == 0) {
            break;
        }
        if (got > 0) {
            done += static_cast<std::size_t>(got);
        } else if (errno != EINTR) {
            throw_errno("cannot read " + path_);
        }
    }
    return done;
}

// RFC 1952, section 2.3.
bool InputFile::starts_member(std::uint64_t offset) const {
    std::array<std::byte, 3> start{};
    read_at(offset, start);
    return bytes_text(start) == "\x1f\x8b\x08";
}

/// Whether the flags, the compression level and the system have values that RFC 1952 names.
bool InputFile::has_usual_header() const {
    std::array<std::uint8_t, 10> header{};
    if (read_at(0, std::as_writable_bytes(std::span(header))) != header.size()) {
        return false;
    }
    constexpr std::uint8_t on_unix = 3;
    constexpr std::uint8_t on_unknown = 255;
    return header[3] < 32 && (header[8] == 0 || header[8] == 2 || header[8] == 4) &&
           (header[9] == on_unix || header[9] == on_unknown);
}

/// Tapes and some archivers fill the last block with zeros, so only a block's worth is looked at.
bool InputFile::is_zero_from(std::uint64_t offset) const {
    std::array<std::byte, 16 * kib> rest{};
    read_at(offset, rest);
    return std::ranges::all_of(rest, [](std::byte each) { return each == std::byte{0}; });
}

void InputFile::rewind() {
    gzip_ = std::make_unique<Gzip>();
    offset_ = 0;
    flaw_.clear();
}

std::size_t InputFile::unpack(ByteSpan into) {
    z_stream& stream = gzip_->stream;
    std::size_t done = 0;
    while (done < into.size() && !gzip_->ended) {
        if (stream.avail_in == 0) {
            stream.next_in = reinterpret_cast<Bytef*>(gzip_->packed.data());
            stream.avail_in = static_cast<uInt>(read_at(gzip_->fetched, gzip_->packed));
            gzip_->fetched += stream.avail_in;
        }
        const auto room = static_cast<uInt>(std::min<std::size_t>(into.size() - done, gib));
        stream.next_out = reinterpret_cast<Bytef*>(&into[done]);
        stream.avail_out = room;
        const int result = ::inflate(&stream, Z_NO_FLUSH);
        done += room - stream.avail_out;
        if (result == Z_STREAM_END) {
            // The output of cat and bgzip has several gzip members in a row.
            const std::uint64_t next = gzip_->fetched - stream.avail_in;
            gzip_->ended = !starts_member(next);
            if (gzip_->ended && !is_zero_from(next)) {
                flaw_ = "has other bytes behind its gzip data";
            }
            ::inflateReset(&stream);
        } else if (result != Z_OK) {
            gzip_->ended = true;
            gzip_->damaged = result != Z_BUF_ERROR;
            flaw_ = gzip_->damaged ? "has damaged gzip data" : "is cut short";
        }
    }
    return done;
}

std::size_t InputFile::read(ByteSpan into) {
    const std::size_t size = gzip_ ? unpack(into) : read_at(offset_, into);
    offset_ += size;
    return size;
}

void InputFile::seek(std::uint64_t offset) {
    if (!gzip_) {
        offset_ = offset;
        return;
    }
    if (offset < offset_) {
        rewind();
    }
    std::array<std::byte, 64 * kib> passed;
    while (offset_ < offset && !gzip_->ended) {
        read(ByteSpan(passed).first(std::min<std::size_t>(passed.size(), offset - offset_)));
    }
}

}  // namespace weir::recording
