#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "core/fd.h"
#include "recording/layout.h"

namespace weir::recording {

struct RecordedFile {
    std::string path;
    ByteCount size = 0;
    /// From the header; empty and 0 where that is damaged.
    std::string node;
    std::string device;
    std::uint64_t run = 0;
    /// Its place among the files that one recorder wrote in the run, from 0.
    std::uint32_t part = 0;
    /// Whether the file has its end mark.
    bool complete = false;
    /// What the operator gave the run.
    std::string comment;
    std::vector<std::string> tags;

    /// Whether the file was found by listing a directory, instead of being named directly.
    bool listed = false;
    /// The same in all of one recorder's files in one run.
    std::uint32_t tag = 0;
    /// Nothing if the header does not say, as in a dead-letter file or an older one.
    std::optional<SeriesPlace> series;
    /// Its end mark says that the recorder wrote no later file in the run.
    bool is_last = false;
    /// The ids of the assessments that it holds.
    std::set<std::uint64_t> assessments;
};

/// A part of a file that the reader had to skip.
struct Damage {
    std::string path;
    ByteCount offset = 0;
    ByteCount size = 0;
    std::string cause;
};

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

/// Keeps open the one file of a recording that a cursor is reading.
class CurrentFile {
public:
    explicit CurrentFile(std::span<FileState> states) : states_(states) {}

    ChunkFile& open(std::size_t index) {
        if (!file_ || index_ != index) {
            file_.emplace(states_[index]);
            index_ = index;
        }
        return *file_;
    }

private:
    std::span<FileState> states_;
    std::optional<ChunkFile> file_;
    std::size_t index_ = 0;
};

}  // namespace weir::recording
