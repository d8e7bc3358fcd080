#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/losses.h"
#include "format/note.h"
#include "recording/writer.h"
#include "transport/link/batch.h"

namespace weir::recording {

/// Whether the file starts like a recording, or is named like one and has a chunk near its start. False for
/// anything but a regular file that can be read.
bool is_recording(const std::string& path);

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

/// A part of a file that the reader had to skip.
struct Damage {
    std::string path;
    ByteCount offset = 0;
    ByteCount size = 0;
    std::string cause;
};

/// Iterates over one stream's frames in number order, without duplicates. It must not outlive its Recording.
class FrameCursor {
public:
    FrameCursor(FrameCursor&&) noexcept;
    FrameCursor& operator=(FrameCursor&&) noexcept;
    ~FrameCursor();

    /// Returns up to `most` frames, or none at the end. They are valid until the next call. Damaged chunks
    /// are skipped and added to Recording::damage(). Throws Error if a file has disappeared.
    std::span<const RecordedFrame> next(std::size_t most = transport::max_handle_frames);

private:
    friend class Recording;
    class Merge;
    explicit FrameCursor(std::unique_ptr<Merge> merge);

    std::unique_ptr<Merge> merge_;
};

/// A set of recording files, read as one and merged by key. One thread uses it and its cursors.
class Recording {
public:
    /// Each path is a file, finished or `.part`, or a directory that has such files at any depth. Of a
    /// finished file only the header and the footer are read. Throws UsageError for a path that is absent or
    /// holds no recording, and Error for one that cannot be read.
    explicit Recording(const std::vector<std::string>& paths);
    Recording(Recording&&) noexcept;
    Recording& operator=(Recording&&) noexcept;
    ~Recording();

    const std::vector<RecordedFile>& files() const;
    /// In the order of the paths, then by run, by name, by node and by order of arrival.
    const std::vector<RecordedStream>& streams() const;
    /// What the nodes that wrote or sent the frames have said of their runs.
    const RunAssessments& assessments() const;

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
    const std::vector<std::string>& absent() const;
    /// Whether every file has its end mark, and none is absent.
    bool complete() const;
    /// absent(), then a line for each unfinished file, and for each piece of damage().
    std::vector<std::string> faults() const;

private:
    friend class FrameCursor;
    friend class UnframedCursor;
    struct Contents;

    std::unique_ptr<Contents> contents_;
};

}  // namespace weir::recording
