#pragma once

#include <functional>
#include <map>

#include "core/fd.h"
#include "recording/layout.h"
#include "recording/reader.h"

namespace weir::recording {

/// What is known of one file of a recording. It holds no descriptor, as a run may have thousands of files.
struct FileState {
    RecordedFile about;
    /// Where the chunks start, or 0 if the header is damaged.
    ByteCount start = 0;
    /// The header's tag, or else that of the first chunk.
    std::optional<std::uint32_t> tag;
    /// Keyed by offset, so that damage found twice is reported once.
    std::map<ByteCount, Damage> damage;
};

/// Reads chunks from a file in which any byte may be wrong, and records what it skips in the FileState.
class ChunkFile {
public:
    using Visitor = std::function<void(const ChunkHead& head, ByteCount offset)>;

    /// Throws Error if the file cannot be opened.
    explicit ChunkFile(FileState& state);

    /// Fills in the FileState from the header. Returns false if nothing says that this is a recording. Throws
    /// Error for a later version of the format.
    bool read_header();

    /// The offset of the footer, if the file ends with an end mark that is at the offset it claims.
    std::optional<ByteCount> find_footer();

    /// Visits each chunk that starts in [begin, end), has a valid head and ends inside the file.
    void walk(ByteCount begin, ByteCount end, const Visitor& visit);

    /// Starts to read ahead this range, or its beginning if it is very large. Jumping from head to head and
    /// back for the bodies defeats the kernel's own read-ahead.
    void prefetch(ByteCount begin, ByteCount end) const;

    /// Reads and decompresses the body of a chunk that walk() found. Returns false if it is damaged.
    bool read_body(const ChunkHead& head, ByteCount offset, Bytes& body);

    void pass_over(ByteCount offset, ByteCount size, std::string cause);

private:
    bool read(ByteCount offset, ByteSpan out) const;
    ByteView peek(ByteCount offset, std::size_t least, std::size_t ahead);
    std::optional<ChunkHead> head_at(ByteCount offset, std::size_t ahead);
    ByteCount search(ByteCount from, ByteCount limit);
    void name_gap(ByteCount begin, ByteCount end);

    FileState& state_;
    Fd fd_;
    Bytes compressed_;
    Bytes window_;
    ByteCount window_offset_ = 0;
};

}  // namespace weir::recording
