#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/checkpoint.h"
#include "core/clock.h"
#include "core/counters.h"
#include "core/losses.h"
#include "recording/position_store.h"
#include "recording/recording_file.h"

namespace weir::recording {

/// Keeps the gauges of a recorder's room, and warns before the disk is full. The writing thread uses it.
class SpaceWatch {
public:
    explicit SpaceWatch(NamedCounters& counters);

    /// Whether `directory` has `size` bytes free. True if that cannot be told.
    bool has_room(const std::string& directory, ByteCount size);
    void wrote(ByteCount size) { written_ += size; }

    /// When look() is due. A fast writer on a small disk makes it due early.
    Instant due() const;
    void look(const std::string& directory);

private:
    struct Sample {
        Instant time;
        ByteCount written = 0;
    };

    Counter& free_bytes_;
    Counter& seconds_left_;
    ByteCount written_ = 0;
    /// The rate is measured from `older_` to now.
    Sample older_{now()};
    Sample newer_{older_};
    /// What the last look found, and where.
    Sample looked_{};
    std::string directory_;
    std::optional<ByteCount> room_;
    bool full_ = false;
    bool warned_ = false;
};

struct RecorderSettings {
    RecordingOrigin origin;
    /// The run's directories, in the order in which they are filled.
    std::vector<std::string> directories;
    /// For each directory: the node's other recorders that begin their run in it.
    std::vector<std::vector<std::string>> beside;
    ByteCount rotate_size = 0;
    /// 0 for no limit.
    Duration rotate_age{};
    Duration sync{};
};

/// Names, rotates and recovers the files of one recorder in one run, and commits how far they are good. One
/// thread at a time uses it, and its calls block.
///
/// It treats a failed call like a death: all since the last commit is undone, by roll_back() or by the
/// successor's constructor. The files are never read for this, since an archiver may have moved them.
class FileSeries {
public:
    /// Goes on from the last commit in `store`, if there is one. `memory` starts out zeroed, and is kept for
    /// the successor. It touches no file.
    FileSeries(RecorderSettings settings, PositionStore& store, ByteSpan memory, NamedCounters& counters);

    const RecorderSettings& settings() const { return settings_; }
    const std::string& directory() const { return settings_.directories[position_.file.directory]; }
    std::uint32_t tag() const { return position_.tag; }

    /// Has the open file take the queue's next chunks, as far as they fit it and `most` bytes, but at least
    /// one. Then it commits, and advances the queue. It may close a full file instead.
    void extend(ChunkQueue& queue, std::size_t most);

    /// Stores it with the next write, and in each file from then on. It may close a full file first.
    void add_assessment(const RunAssessment& assessment);

    /// When the open file is old enough to close.
    Instant close_due() const;
    void close();
    /// Closes the run's last file, and marks it as that. It is an empty one if none is open.
    void finish();
    bool finished() const { return position_.ended; }
    /// Whether it has ever committed a write.
    bool has_written() const { return position_.bytes + position_.size != 0; }

    /// When written data has waited long enough for sync().
    Instant sync_due() const { return sync_due_; }
    void sync();
    /// Syncs, and leaves any harm that has come to the open file for take_losses().
    void settle();

    /// When the free space is to be looked at again.
    Instant look_due() const { return space_.due(); }
    void look() { space_.look(directory()); }

    /// The harm that has come to committed frames since the last call. They cannot be written again.
    std::vector<std::string> take_losses() { return std::exchange(losses_, {}); }

    /// Gives closed files their final names, and returns the paths that it has not returned before.
    std::vector<std::string> publish();
    /// The supervisor knows of the first `count` paths that publish() returned, so no successor need say so.
    void announced(std::uint64_t count);

    /// Call it after any other call has thrown.
    void roll_back();
    /// After a failure: closes the open file if it can, and turns to the next directory.
    void move_on();

private:
    struct FileId {
        std::uint32_t directory = 0;
        std::uint32_t part = 0;
        /// Not 0 if someone took the file's final name while it was open. It then ends in ".N.weir".
        std::uint32_t variant = 0;
    };

    struct Position {
        std::uint32_t tag = 0;
        /// Whether `file` is ours. If not, it is the next name to try.
        bool claimed = false;
        FileId file;
        /// The file's good bytes. With 0 it may not exist yet.
        ByteCount size = 0;
        Instant opened;
        std::uint64_t files = 0;
        /// In the files before this one.
        ByteCount bytes = 0;
        /// The part of the last file before this one.
        std::optional<std::uint32_t> previous;
        /// The last file is closed.
        bool ended = false;
    };

    std::string path_of(FileId file) const;
    std::string open_path_of(FileId file) const;
    std::string open_path() const { return open_path_of(position_.file); }
    void restore();
    void commit(std::uint64_t frames = 0);
    void show_counts();
    void resume();
    void create();
    void close_file(bool is_last);
    void carry_contexts_over();
    void leave_file();
    void lose_file();
    void commit_catalog();
    bool has_room(std::size_t size);
    void note_failed_sync(const SyncError& error);
    void abandon_file();

    RecorderSettings settings_;
    PositionStore& store_;
    /// The catalog has a checkpoint of its own, as it may be large and seldom changes.
    Checkpoint catalog_checkpoint_;
    Counter& files_;
    Counter& bytes_;

    // A commit holds the position, the index in `contents_`, and `closed_`.
    Position position_;
    FileContents contents_;
    /// Closed, and perhaps not yet renamed or announced.
    std::vector<FileId> closed_;

    /// The context chunks that start the next file. They are committed with the catalog.
    Bytes opening_contexts_;

    std::optional<RecordingFile> file_;
    /// Counted in this process: the files that publish() has returned, and those dropped from `closed_`.
    std::uint64_t published_ = 0;
    std::uint64_t forgotten_ = 0;

    Instant sync_due_ = never;
    SpaceWatch space_;
    std::vector<std::string> losses_;
    /// The last file whose sync failed.
    std::string unsynced_path_;
};

}  // namespace weir::recording
