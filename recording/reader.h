#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/losses.h"
#include "format/note.h"
#include "format/unframed.h"
#include "recording/chunk_file.h"
#include "transport/link/batch.h"

namespace weir::recording {

/// Whether the file starts like a recording, or is named like one and has a chunk near its start. False for
/// anything but a regular file that can be read.
bool is_recording(const std::string& path);

struct RecordedStream {
    /// If every copy of the description is damaged, the device is "unknown" and the format is "null".
    transport::StreamInfo info;
    std::uint64_t run = 0;
    /// No frame is longer. 0 for a stream without frames.
    ByteCount longest = 0;
    /// The indices in Recording::files() of the files that mention the stream.
    std::vector<std::size_t> files;
    /// When a recorder first saw the stream, or 0 if that is not known.
    WallTime seen = 0;
    /// The readout's latest note with its sources, and that note's serial.
    std::optional<format::Note> account;
    std::uint64_t account_serial = 0;
    /// Whether the files hold bytes that the board sent outside its frames. A SentCursor reads them.
    bool has_unframed = false;

    /// The device that made these frames: the readout, or the stage that rewrote them.
    const std::string& name() const { return info.stage.empty() ? info.device : info.stage; }
};

/// Whether `stream`, which is one of `all`, matches the `device` that a user asked for. A readout's name
/// matches its own frames. It matches a stage's rewritten frames only if its own are absent.
bool answers_to(std::span<const RecordedStream> all, const RecordedStream& stream, std::string_view device);

struct RecordedFrame {
    std::uint64_t number;
    WallTime arrival;
    ByteView bytes;
};

class FrameCursor;

/// A set of recording files, read as one and merged by key. One thread uses it and its cursors.
class Recording {
public:
    /// Each path is a file, finished or `.part`, or a directory that has such files at any depth. Of a
    /// finished file only the header and the footer are read. Throws UsageError for a path that is absent or
    /// holds no recording, and Error for one that cannot be read.
    explicit Recording(const std::vector<std::string>& paths);
    Recording(const Recording&) = delete;

    const std::vector<RecordedFile>& files() const { return files_; }
    /// In the order of the paths, then by run, by name, by node and by order of arrival.
    const std::vector<RecordedStream>& streams() const { return streams_; }
    /// What the nodes that wrote or sent the frames have said of their runs.
    const RunAssessments& assessments() const { return assessments_; }

    /// Removes the streams of all other nodes. An empty list keeps every stream. Throws a UsageError that
    /// names the flag --node if a node has no stream.
    void choose_nodes(const std::vector<std::string>& nodes);

    /// The frames of streams()[stream] whose numbers are `from` or more.
    FrameCursor frames(std::size_t stream, std::uint64_t from = 0) const;

    /// survey() checks everything in every file except the frames, which the cursors check. It passes each
    /// note to `visit` once.
    using NoteVisitor =
        std::function<void(std::size_t stream, std::uint64_t serial, const format::Note& note)>;
    void survey(const NoteVisitor& visit = {}) const;

    /// The damage found so far, by file and offset.
    std::vector<Damage> damage() const;
    /// A line for each range of files that belongs in one of the directories, but is in none of the paths.
    const std::vector<std::string>& absent() const { return absent_; }
    /// Whether every file has its end mark, and none is absent.
    bool complete() const;
    /// absent(), then a line for each unfinished file, and for each piece of damage().
    std::vector<std::string> faults() const;

private:
    friend class FrameCursor;
    friend class UnframedCursor;
    friend class ContextCursor;

    /// An extent, and the index of its file.
    struct Stretch {
        Extent extent;
        std::size_t file;
    };

    void add_file(const std::string& path, bool listed);
    bool read_footer(ChunkFile& file, ByteCount offset, std::vector<Extent>& index);
    /// Reads a chunk of metadata about a stream, the run or the file. Other chunks are ignored.
    void learn(ChunkFile& file, const ChunkHead& head, ByteCount offset);
    void read_note(ChunkFile& file, const ChunkHead& head, ByteCount offset);
    /// Puts the streams from position `first` on into the order that streams() promises.
    void sort_streams(std::size_t first);
    /// Finds or adds the entry of a stream, and records that the latest file mentions it.
    RecordedStream& meet(std::uint64_t id);

    /// Reading adds the damage that it finds to these.
    mutable std::vector<FileState> states_;
    std::vector<RecordedFile> files_;
    std::vector<RecordedStream> streams_;
    std::vector<std::string> absent_;
    RunAssessments assessments_;
    /// The extents of frames, of unframed notes and of contexts, by stream id. Every stream has an entry in
    /// each.
    std::map<std::uint64_t, std::vector<Stretch>> stretches_;
    std::map<std::uint64_t, std::vector<Stretch>> unframed_;
    std::map<std::uint64_t, std::vector<Stretch>> contexts_;
};

/// Iterates over one stream's frames in number order, without duplicates. It must not outlive its Recording.
///
/// Extents, unread chunks and loaded chunks share one queue, ordered by the lowest number that each may still
/// yield. So only chunks whose numbers interleave are in memory together.
class FrameCursor {
public:
    FrameCursor(const Recording& recording, std::size_t stream, std::uint64_t from);

    /// Returns up to `most` frames, or none at the end. They are valid until the next call. Damaged chunks
    /// are skipped and added to Recording::damage(). Throws Error if a file has disappeared.
    std::span<const RecordedFrame> next(std::size_t most = transport::max_handle_frames);

private:
    /// An extent, or a chunk before or after it is read.
    struct Input {
        const Recording::Stretch* stretch = nullptr;
        std::size_t file = 0;
        ByteCount offset = 0;
        ChunkHead head;
        Bytes body;
        std::vector<FrameRun> runs;
        std::size_t run = 0;
    };

    void find_chunks(const Recording::Stretch& stretch);
    bool read_chunk(Input& input);
    void give(Input& input, std::uint64_t limit, std::size_t most);

    CurrentFile file_;
    std::uint64_t stream_;
    /// Frames below this number have been given, or are not wanted.
    std::uint64_t next_;
    std::uint64_t start_;
    std::multimap<std::uint64_t, Input> queue_;
    Bytes spare_;
    std::vector<RecordedFrame> frames_;
};

/// Iterates over one stream's unframed notes in serial order, without duplicates. It must not outlive its
/// Recording.
class UnframedCursor {
public:
    /// It starts at the serial `from`.
    UnframedCursor(const Recording& recording, std::size_t stream, std::uint64_t from);

    /// The next note, or nothing at the end. Its pieces are valid until the next call. Damaged chunks are
    /// skipped and added to Recording::damage(). Throws Error if a file has disappeared.
    std::optional<format::UnframedNote> next();
    /// The serial of the note that next() has given.
    std::uint64_t serial() const { return next_ - 1; }

private:
    /// An extent, or one of the chunks that were found in it.
    struct Input {
        const Recording::Stretch* stretch = nullptr;
        std::optional<ChunkHead> head;
        ByteCount offset = 0;
    };

    CurrentFile file_;
    std::uint64_t stream_;
    /// Notes below this serial have been given, or are not wanted.
    std::uint64_t next_;
    /// By the lowest serial that each may give.
    std::multimap<std::uint64_t, Input> queue_;
    Bytes body_;
};

}  // namespace weir::recording
