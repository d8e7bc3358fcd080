#include "recording/recording_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>

#include "core/error.h"
#include "recording/paths.h"

namespace weir::recording {
namespace {

/// Data of at least this size is written without a copy, if its alignment allows.
constexpr std::size_t large_write = 512 * kib;
constexpr std::size_t staging_size = large_write + 2 * RecordingFile::block;

/// Returns whether direct I/O was on.
bool leave_direct(int fd) {
    const int flags = ::fcntl(fd, F_GETFL);
    return (flags & O_DIRECT) != 0 && ::fcntl(fd, F_SETFL, flags & ~O_DIRECT) == 0;
}

}  // namespace

RecordingFile::RecordingFile(std::string path, FileContents& contents, int flags)
    : path_(std::move(path)),
      contents_(&contents),
      fd_(::open(path_.c_str(), flags | O_RDWR | O_CLOEXEC, 0666)),
      // write() uses the extra block to pad the end of data that it does not copy.
      staging_(staging_size + block) {
    if (!fd_) {
        throw_errno("cannot open " + path_);
    }
}

void RecordingFile::go_direct() {
    // Where this fails, the same writes go through the page cache.
    ::fcntl(fd_.get(), F_SETFL, O_DIRECT);
}

RecordingFile RecordingFile::create(const std::string& path, FileContents& contents) {
    RecordingFile file(path, contents, O_CREAT | O_EXCL);
    file.go_direct();
    return file;
}

RecordingFile RecordingFile::resume(const std::string& path, FileContents& contents, ByteCount size) {
    RecordingFile file(path, contents, 0);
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

void RecordingFile::write_blocks(ByteView head, ByteView middle, ByteView tail) {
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

void RecordingFile::flush() {
    const std::size_t padded = round_up(staged_, block);
    std::memset(staging_.data() + staged_, 0, padded - staged_);
    write_blocks({staging_.data(), padded}, {}, {});
    const std::size_t whole = staged_ / block * block;
    written_ += whole;
    staged_ -= whole;
    std::memmove(staging_.data(), staging_.data() + whole, staged_);
}

void RecordingFile::append(ByteView data) {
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

void RecordingFile::append_indexed(ByteView chunks) {
    for_each_chunk(chunks, [this](const ChunkHead& head, ByteView, std::size_t at) {
        index_chunk(contents_->index, head, size() + at);
    });
    append(chunks);
}

void RecordingFile::write(ByteView data) {
    if (data.size() < large_write || lag(data) != 0) {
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

std::size_t RecordingFile::fitting(const ChunkQueue& queue, std::size_t most, ByteCount limit,
                                   bool is_new) const {
    const ByteView chunks = queue.unwritten();
    ByteCount overhead = size() + contents_->footer_size();
    std::size_t taken = 0;
    bool has_frames = std::ranges::any_of(contents_->index,
                                          [](const Extent& row) { return row.kind() != ChunkKind::context; });
    while (taken < chunks.size() && taken < most) {
        const auto head = load<ChunkHead>(chunks.data() + taken);
        const ByteCount grown = taken + head.size();
        const bool is_frames = head.has_data();
        // A chunk may add a row to the index, or else be repeated in the footer.
        overhead += head.is_indexed() ? sizeof(Extent) : head.size();
        const ByteCount padding = grown >= large_write ? longest_padding : 0;
        // A chunk that is too large for any file must still go into one.
        const bool first_of_file = is_frames ? !has_frames : is_new && taken == 0;
        if (overhead + padding + grown > limit && !first_of_file) {
            break;
        }
        taken = grown;
        has_frames = has_frames || is_frames;
    }
    return taken;
}

void RecordingFile::align(ByteView chunks) {
    if (chunks.size() < large_write || lag(chunks) == 0) {
        return;
    }
    static constexpr std::array<std::byte, block> zeros{};
    const ByteView body = ByteView(zeros).first((lag(chunks) - sizeof(ChunkHead)) % block);
    append(bytes_of(sealed({.kind = ChunkKind::padding, .tag = contents_->tag}, body)));
    append(body);
}

RecordingFile::Written RecordingFile::write_chunks(ByteView chunks) {
    const ByteCount start = size();
    write(chunks);
    Written written;
    for_each_chunk(chunks, [&](const ChunkHead& head, ByteView body, std::size_t at) {
        written.catalog_changed |= contents_->catalog.learn(head, body);
        if (head.is_indexed()) {
            index_chunk(contents_->index, head, start + at);
            written.frames += head.kind == ChunkKind::unframed ? 1 : head.frames;
        }
    });
    return written;
}

bool RecordingFile::is_intact() const {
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

void RecordingFile::sync() {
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

void RecordingFile::finish(std::uint32_t flags) {
    write(encode_footer(contents_->catalog, contents_->index, size(), contents_->tag, flags));
    if (::ftruncate(fd_.get(), static_cast<off_t>(size())) != 0) {
        throw_errno("cannot truncate " + path_);
    }
    sync();
}

void write_recording(const std::string& path, const RecordingOrigin& origin,
                     std::span<const transport::Batch> batches) {
    FileContents contents{random_tag()};
    ChunkBuffer buffer(contents.tag, usual_chunk_size);
    std::set<std::uint64_t> described;
    for (const transport::Batch& batch : batches) {
        if (described.insert(batch.stream().id).second) {
            buffer.add_stream(batch.stream());
        }
        buffer.add(batch);
    }

    const std::string open_path = path + std::string(open_suffix);
    RecordingFile file = RecordingFile::create(open_path, contents);
    try {
        file.append(encode_header(origin, 0, contents.tag));
        file.write_chunks(buffer.seal());
        file.finish();
        publish_file(open_path, path);
    } catch (...) {
        ::unlink(open_path.c_str());
        throw;
    }
}

}  // namespace weir::recording
