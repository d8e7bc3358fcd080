#include "recording/file_series.h"

#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>

#include "core/log.h"
#include "core/options/units.h"
#include "recording/contexts.h"
#include "recording/paths.h"

namespace weir::recording {
namespace {

constexpr Duration look_interval = 500ms;
/// The rate is the mean of one or two of these.
constexpr Duration rate_window = 5s;
/// A disk that will be full sooner than this gets a warning.
constexpr Duration warning_time = 2min;
/// What the gauge shows while little or nothing is written.
constexpr Duration longest_forecast = 24h * 365;
/// With this much to spare at the last look, a write need not ask the file system, which may be remote.
constexpr ByteCount plenty = 1024 * mib;

std::optional<ByteCount> free_space(const std::string& directory) {
    struct statvfs disk {};
    if (::statvfs(directory.c_str(), &disk) != 0 || disk.f_blocks == 0) {
        return std::nullopt;
    }
    return ByteCount{disk.f_bavail} * disk.f_frsize;
}

/// Stays free behind the footer, for the run's report.
constexpr ByteCount spare_room = 16 * kib;

/// The size of what has that name, or nothing if the name is free. Throws Error if that cannot be told.
std::optional<ByteCount> size_of(const std::string& path) {
    struct stat status {};
    if (::lstat(path.c_str(), &status) == 0) {
        return static_cast<ByteCount>(status.st_size);
    }
    if (errno != ENOENT && errno != ENOTDIR) {
        throw_errno("cannot look at " + path);
    }
    return std::nullopt;
}

}  // namespace

SpaceWatch::SpaceWatch(NamedCounters& counters)
    : free_bytes_(counters.get("free_bytes", "Free space in the directory in use", CounterKind::gauge)),
      seconds_left_(counters.get("seconds_left",
                                 "Time until that directory is full at the present rate; a year at most",
                                 CounterKind::gauge)) {}

bool SpaceWatch::has_room(const std::string& directory, ByteCount size) {
    if (directory != directory_ || (room_ && *room_ < size + plenty)) {
        const std::optional<ByteCount> room = free_space(directory);
        const bool full = room && *room < size;
        if (std::exchange(full_, full) != full || directory != directory_) {
            look(directory);
        }
        return !full;
    }
    full_ = false;
    return true;
}

Instant SpaceWatch::due() const {
    return room_ && written_ - looked_.written > *room_ / 16 ? looked_.time : looked_.time + look_interval;
}

void SpaceWatch::look(const std::string& directory) {
    looked_ = {now(), written_};
    if (looked_.time - newer_.time >= rate_window) {
        older_ = std::exchange(newer_, looked_);
    }
    directory_ = directory;
    room_ = free_space(directory);
    // A first burst counts as a second's worth, or every short run would get the warning.
    const double rate = static_cast<double>(written_ - older_.written) /
                        to_seconds(std::max<Duration>(looked_.time - older_.time, 1s));
    double seconds = to_seconds(longest_forecast);
    if (room_ && rate > 0) {
        seconds = std::min(seconds, static_cast<double>(*room_) / rate);
    }
    free_bytes_.set(room_.value_or(0));
    seconds_left_.set(full_ ? 0 : static_cast<std::uint64_t>(seconds));
    if (full_) {
        // The failed write says so.
        return;
    }
    if (seconds < to_seconds(warning_time) && !warned_) {
        log_warning("{} has {} left, and will be full in about {:.0f} s", directory,
                    size_text(room_.value_or(0)), std::max(seconds, 1.0));
    }
    // The margin keeps a rate that wavers from warning again and again.
    warned_ = seconds < to_seconds(warned_ ? 10 * warning_time : warning_time);
}

FileSeries::FileSeries(RecorderSettings settings, PositionStore& store, ByteSpan memory,
                       NamedCounters& counters)
    : settings_(std::move(settings)),
      store_(store),
      catalog_checkpoint_(memory),
      files_(counters.get("files", "Recording files that were finished")),
      bytes_(counters.get("bytes_written", "Bytes in recording files, with their headers and tables")),
      space_(counters) {
    if (store_.last().empty()) {
        position_.tag = random_tag();
        commit();
    }
    restore();
}

std::string FileSeries::path_of(FileId file) const {
    const RecordingOrigin& origin = settings_.origin;
    std::string name = recording_name(origin.node, origin.device, origin.run, file.part);
    if (file.variant != 0) {
        name.insert(name.size() - recording_suffix.size(), "." + std::to_string(file.variant));
    }
    return settings_.directories[file.directory] + "/" + name;
}

std::string FileSeries::open_path_of(FileId file) const {
    return path_of({file.directory, file.part}) + std::string(open_suffix);
}

void FileSeries::commit(std::uint64_t frames) {
    Packer record(store_.spare());
    record.put(position_);
    record.put_list(contents_.index);
    record.put_list(closed_);
    store_.commit(record.size(), frames);
    show_counts();
}

void FileSeries::restore() {
    Unpacker record(store_.last());
    position_ = record.get<Position>();
    contents_.index = record.get_list<Extent>();
    closed_ = record.get_list<FileId>();
    contents_.tag = position_.tag;
    if (catalog_checkpoint_.commits() != 0) {
        Unpacker catalog(catalog_checkpoint_.last());
        for_each_chunk(catalog.get_list<std::byte>(),
                       [this](const ChunkHead& head, ByteView body, std::size_t) {
                           contents_.catalog.learn(head, body);
                       });
        opening_contexts_ = catalog.get_list<std::byte>();
    }
    sync_due_ = position_.size != 0 ? now() + settings_.sync : never;
    show_counts();
}

void FileSeries::show_counts() {
    files_.set(position_.files);
    bytes_.set(position_.bytes + position_.size);
}

void FileSeries::roll_back() {
    file_.reset();
    restore();
}

/// Makes the disk agree with the last commit. Afterwards a file is open if and only if one is claimed.
/// Death anywhere in here: the successor does the same.
void FileSeries::resume() {
    if (file_ && !file_->is_intact()) {
        lose_file();
    }
    if (file_ || !position_.claimed) {
        return;
    }
    const std::string path = open_path();
    if (position_.size == 0) {
        ::unlink(path.c_str());
        position_.claimed = false;
        commit();
    } else if (size_of(path).value_or(0) < position_.size) {
        lose_file();
    } else {
        file_ = RecordingFile::resume(path, contents_, position_.size);
    }
}

void FileSeries::create() {
    make_directories(directory());
    while (size_of(path_of(position_.file)) || size_of(open_path())) {
        ++position_.file.part;
    }
    // The claim comes first, so that no file of ours is unknown to a successor. Death from here until the
    // first write is committed: the successor removes the file, which holds no completed frame.
    position_.claimed = true;
    position_.opened = now();
    commit();
    try {
        file_ = RecordingFile::create(open_path(), contents_);
    } catch (const Error&) {
        // Someone else may have taken the name, and then the file is not ours to remove.
        position_.claimed = false;
        commit();
        throw;
    }
    file_->append(encode_header(settings_.origin, position_.file.part, position_.tag,
                                SeriesPlace{position_.previous, settings_.beside[position_.file.directory]}));
    file_->append(contents_.catalog.opening_chunks());
    file_->append_indexed(opening_contexts_);
}

void FileSeries::leave_file() {
    file_.reset();
    contents_.index.clear();
    sync_due_ = never;
    position_.claimed = false;
    if (position_.size != 0) {
        position_.previous = position_.file.part;
    }
    position_.bytes += std::exchange(position_.size, 0);
    ++position_.file.part;
}

void FileSeries::lose_file() {
    losses_.push_back(open_path() + " was removed, moved, replaced or cut by someone else while it was open");
    leave_file();
    commit();
}

/// Death after this commit and before the next: the catalog is ahead of the file, which does no harm.
void FileSeries::commit_catalog() {
    Packer record(catalog_checkpoint_.spare());
    record.put_list(contents_.catalog.chunks());
    record.put_list(opening_contexts_);
    catalog_checkpoint_.commit(record.size());
}

/// Whether the file could still be closed after `size` more bytes. A file that cannot be closed is never
/// archived, and so never makes room.
bool FileSeries::has_room(std::size_t size) {
    const ByteCount staged = file_->size() - position_.size;
    return space_.has_room(
        directory(), staged + RecordingFile::longest_padding + size + contents_.footer_size(1) + spare_room);
}

void FileSeries::extend(ChunkQueue& queue, std::size_t most) {
    resume();
    if (!file_) {
        create();
    }
    std::size_t size = file_->fitting(queue, most, settings_.rotate_size, position_.size == 0);
    if (size == 0) {
        close();
        return;
    }
    if (!has_room(size)) {
        size = file_->fitting(queue, 1, settings_.rotate_size, position_.size == 0);
        if (!has_room(size)) {
            throw_errno("cannot write " + open_path(), ENOSPC);
        }
    }
    // Death during this write, or before the commit: the successor cuts it off. These frames have not
    // completed, so they come again.
    const ByteView chunks = queue.unwritten().first(size);
    file_->align(chunks);
    const RecordingFile::Written written = file_->write_chunks(chunks);
    if (written.catalog_changed) {
        commit_catalog();
    }
    position_.size = file_->size();
    // Death after this commit and before the frames complete: they come again, and are known as resends.
    commit(written.frames);
    queue.advance(size);

    space_.wrote(size);
    sync_due_ = std::min(sync_due_, now() + settings_.sync);
}

void FileSeries::add_assessment(const RunAssessment& assessment) {
    Bytes chunk;
    append_chunk(chunk,
                 {.kind = ChunkKind::assessment,
                  .tag = position_.tag,
                  .stream = assessment.id,
                  .first = assessment.serial},
                 text_bytes(encode_assessment(assessment)));
    resume();
    // It will stand in the file twice: here, in case the file is never closed, and in the footer.
    if (file_ && file_->size() + 2 * chunk.size() + contents_.footer_size() > settings_.rotate_size) {
        close();
    }
    if (contents_.catalog.learn(load<ChunkHead>(chunk.data()), ByteView(chunk).subspan(sizeof(ChunkHead)))) {
        commit_catalog();
    }
    if (file_) {
        file_->append(chunk);
    }
}

Instant FileSeries::close_due() const {
    return position_.size != 0 && settings_.rotate_age != 0ns ? position_.opened + settings_.rotate_age
                                                              : never;
}

void FileSeries::close() {
    resume();
    if (file_) {
        close_file(false);
    }
}

void FileSeries::close_file(bool is_last) {
    // Death before the commit: the successor cuts the footer off, and goes on in the file.
    try {
        file_->finish(is_last ? ChunkHead::last_file : 0);
    } catch (const SyncError& error) {
        // Trying again would bring nothing back.
        note_failed_sync(error);
    }
    if (!is_last) {
        carry_contexts_over();
    }
    position_.size = file_->size();
    ++position_.files;
    position_.ended = is_last;
    closed_.push_back(position_.file);
    leave_file();
    // Death after it: the successor renames the file if that is still to do, and announces it.
    commit();
}

/// Reads the end of the open file, which no archiver may take yet. Death after this and before the file is
/// left: the successor goes on in the file, and does this again when it closes it.
void FileSeries::carry_contexts_over() {
    if (std::ranges::find(contents_.index, ChunkKind::context, &Extent::kind) == contents_.index.end()) {
        return;
    }
    try {
        opening_contexts_ = contexts_after(open_path(), contents_.index, position_.tag);
    } catch (const Error& error) {
        // The next file then starts with older contexts, and whoever decodes it alone sees the gap.
        log_warning("cannot carry the streams' headers and states over to the next file: {}", error.what());
        return;
    }
    commit_catalog();
}

void FileSeries::finish() {
    resume();
    if (!file_) {
        create();
    }
    close_file(true);
}

void FileSeries::sync() {
    resume();
    try {
        if (file_) {
            file_->sync();
        }
    } catch (const SyncError& error) {
        note_failed_sync(error);
        throw;
    }
    sync_due_ = never;
}

void FileSeries::settle() {
    try {
        sync();
    } catch (const SyncError&) {
        // The loss is noted, and trying again would bring nothing back.
        sync_due_ = never;
    }
}

void FileSeries::note_failed_sync(const SyncError& error) {
    if (std::exchange(unsynced_path_, open_path()) != open_path()) {
        losses_.push_back(std::string(error.what()) + "; frames in that file may be lost");
    }
}

std::vector<std::string> FileSeries::publish() {
    std::vector<std::string> paths;
    for (FileId& file : std::span(closed_).subspan(published_ - forgotten_)) {
        // Death after the rename: the successor finds no `.part`, and only announces the file.
        if (size_of(open_path_of(file))) {
            while (size_of(path_of(file))) {
                log_warning("someone else has made {}, so the file that was to have that name gets another",
                            path_of(file));
                ++file.variant;
                commit();
            }
            publish_file(open_path_of(file), path_of(file));
        }
        paths.push_back(path_of(file));
    }
    published_ += paths.size();
    return paths;
}

void FileSeries::announced(std::uint64_t count) {
    if (count > forgotten_) {
        closed_.erase(closed_.begin(), closed_.begin() + static_cast<std::ptrdiff_t>(count - forgotten_));
        // Death before this commit: the successor announces these files a second time.
        commit();
        forgotten_ = count;
    }
}

void FileSeries::abandon_file() {
    log_warning("{} stays unfinished; its frames can still be read", open_path());
    try {
        RecordingFile::resume(open_path(), contents_, position_.size).sync();
    } catch (const SyncError& error) {
        note_failed_sync(error);
    } catch (const Error& error) {
        // As when the kernel has made a failing disk read-only.
        losses_.push_back(std::string(error.what()) + "; frames in that file may be lost");
    }
    carry_contexts_over();
    leave_file();
}

void FileSeries::move_on() {
    const auto directories = static_cast<std::uint32_t>(settings_.directories.size());
    try {
        // A finished file can be archived, which may be what makes room.
        close();
    } catch (const Error&) {
        roll_back();
        if (directories == 1) {
            return;
        }
        abandon_file();
    }
    position_.file.directory = (position_.file.directory + 1) % directories;
    commit();
}

}  // namespace weir::recording
