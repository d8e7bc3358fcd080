#include "devices/sinks/recorder/file_series.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "core/checkpoint.h"
#include "core/log.h"
#include "recording/paths.h"

namespace weir::devices {
namespace {

constexpr std::size_t longest_padding = recording::BlockFile::block + sizeof(recording::ChunkHead);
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

std::size_t half_of(ByteSpan memory) {
    return memory.size() / 2 / cache_line * cache_line;
}

}  // namespace

void WriteBuffer::add(const transport::Batch& batch) {
    runtime::HeldKeys::Range keys = runtime::HeldKeys::range_of(batch);
    frames += std::max(batch.size(), 1U);
    if (batch.is_note()) {
        if (batch.is_unframed()) {
            entries.push_back({keys, builder.seal().size()});
        }
        builder.add_note(batch);
    } else if (batch.is_packed()) {
        // It may hold resent frames beside new ones. Readers take each key once.
        builder.add_packed(batch);
        entries.push_back({keys, builder.chunk_offset()});
    } else {
        for (std::uint32_t index = 0; index < batch.size(); index += keys.count) {
            keys.first = batch.first() + index;
            keys.count = builder.add_frames(batch, index, batch.size() - index);
            entries.push_back({keys, builder.chunk_offset()});
        }
    }
}

void WriteBuffer::clear() {
    builder.clear();
    entries.clear();
    frames = 0;
}

FileSeries::FileSeries(RecorderSettings settings, ByteSpan memory, NamedCounters& counters)
    : settings_(std::move(settings)),
      checkpoint_(memory.first(half_of(memory))),
      catalog_checkpoint_(memory.subspan(half_of(memory))),
      files_(counters.get("files", "Recording files that were finished")),
      bytes_(counters.get("bytes_written", "Bytes in recording files, with their headers and tables")),
      space_(counters) {
    if (checkpoint_.commits() == 0) {
        position_.tag = recording::random_tag();
        commit();
    }
    restore();
}

std::string FileSeries::path_of(FileId file) const {
    const recording::RecordingOrigin& origin = settings_.origin;
    std::string name = recording::recording_name(origin.node, origin.device, origin.run, file.part);
    if (file.variant != 0) {
        name.insert(name.size() - recording::recording_suffix.size(), "." + std::to_string(file.variant));
    }
    return settings_.directories[file.directory] + "/" + name;
}

std::string FileSeries::open_path_of(FileId file) const {
    return path_of({file.directory, file.part}) + std::string(recording::open_suffix);
}

void FileSeries::commit() {
    Packer record(checkpoint_.spare());
    record.put(position_);
    record.put_list(index_);
    record.put_list(closed_);
    checkpoint_.commit(record.size() + held_.save(record.rest()));
    show_counts();
}

void FileSeries::restore() {
    Unpacker record(checkpoint_.last());
    position_ = record.get<Position>();
    index_ = record.get_list<recording::Extent>();
    closed_ = record.get_list<FileId>();
    held_.restore(record.rest());
    if (catalog_checkpoint_.commits() != 0) {
        recording::for_each_chunk(Unpacker(catalog_checkpoint_.last()).get_list<std::byte>(),
                                  [this](const recording::ChunkHead& head, ByteView body, std::size_t) {
                                      catalog_.learn(head, body);
                                  });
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
        file_ = recording::BlockFile::resume(path, position_.size);
    }
}

void FileSeries::create() {
    recording::make_directories(directory());
    while (size_of(path_of(position_.file)) || size_of(open_path())) {
        ++position_.file.part;
    }
    // The claim comes first, so that no file of ours is unknown to a successor. Death from here until the
    // first write is committed: the successor removes the file, which holds no completed frame.
    position_.claimed = true;
    position_.opened = now();
    commit();
    try {
        file_ = recording::BlockFile::create(open_path());
    } catch (const Error&) {
        // Someone else may have taken the name, and then the file is not ours to remove.
        position_.claimed = false;
        commit();
        throw;
    }
    file_->append(recording::encode_header(
        settings_.origin, position_.file.part, position_.tag,
        recording::SeriesPlace{position_.previous, settings_.beside[position_.file.directory]}));
    file_->append(catalog_.opening_chunks());
}

void FileSeries::leave_file() {
    file_.reset();
    index_.clear();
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

/// Death after this commit and before the buffer's: the catalog is ahead of the file, which does no harm.
void FileSeries::learn(ByteView chunks) {
    bool changed = false;
    recording::for_each_chunk(chunks, [&](const recording::ChunkHead& head, ByteView body, std::size_t) {
        changed = catalog_.learn(head, body) || changed;
    });
    if (changed) {
        Packer record(catalog_checkpoint_.spare());
        record.put_list(catalog_.chunks());
        catalog_checkpoint_.commit(record.size());
    }
}

/// How many bytes of whole chunks the open file has room for, with all that must follow them.
std::size_t FileSeries::fitting(ByteView chunks, std::size_t most) const {
    ByteCount overhead = file_->size() + recording::footer_size(catalog_, index_.size());
    std::size_t size = 0;
    bool has_frames = !index_.empty();
    while (size < chunks.size() && size < most) {
        const auto head = load<recording::ChunkHead>(chunks.data() + size);
        const ByteCount grown = size + head.size();
        const bool is_frames = head.has_data();
        // A frame chunk may add a row to the index, and any other may be repeated in the footer.
        overhead += is_frames ? sizeof(recording::Extent) : head.size();
        const ByteCount padding = grown >= recording::BlockFile::large ? longest_padding : 0;
        // What no file has room for must still go somewhere.
        const bool first_of_file = is_frames ? !has_frames : position_.size == 0 && size == 0;
        if (overhead + padding + grown > settings_.rotate_size && !first_of_file) {
            break;
        }
        size = grown;
        has_frames = has_frames || is_frames;
    }
    return size;
}

/// A padding chunk of a few KiB saves copying a large write.
void FileSeries::align(ByteView chunks) {
    if (chunks.size() < recording::BlockFile::large || file_->in_step(chunks)) {
        return;
    }
    static constexpr std::array<std::byte, recording::BlockFile::block> zeros{};
    const ByteView body = ByteView(zeros).first((file_->lag(chunks) - sizeof(recording::ChunkHead)) %
                                                recording::BlockFile::block);
    file_->append(
        bytes_of(recording::sealed({.kind = recording::ChunkKind::padding, .tag = position_.tag}, body)));
    file_->append(body);
}

/// Whether the file could still be closed after these chunks. One that cannot is never archived, and so never
/// makes room.
bool FileSeries::has_room(ByteView chunks) {
    const ByteCount staged = file_->size() - position_.size;
    return space_.has_room(directory(), staged + longest_padding + chunks.size() +
                                            recording::footer_size(catalog_, index_.size() + 1) + spare_room);
}

std::size_t FileSeries::write(const WriteBuffer& buffer, std::size_t offset, std::size_t most) {
    resume();
    if (!file_) {
        create();
    }
    ByteView chunks = buffer.chunks.subspan(offset);
    chunks = chunks.first(fitting(chunks, most));
    if (chunks.empty()) {
        close();
        return offset;
    }
    if (!has_room(chunks)) {
        chunks = chunks.first(fitting(chunks, 1));
        if (!has_room(chunks)) {
            throw_errno("cannot write " + open_path(), ENOSPC);
        }
    }
    learn(chunks);
    align(chunks);
    const ByteCount start = file_->size();
    // Death during this write, or before the commit: the successor cuts it off. No receipt for these frames
    // has completed, so they come again.
    file_->write(chunks);

    recording::for_each_chunk(chunks, [&](const recording::ChunkHead& head, ByteView, std::size_t at) {
        if (head.has_data()) {
            recording::index_chunk(index_, head, start + at);
        }
    });
    const std::size_t end = offset + chunks.size();
    auto entry =
        std::partition_point(buffer.entries.begin(), buffer.entries.end(),
                             [offset](const WriteBuffer::Entry& each) { return each.offset < offset; });
    for (; entry != buffer.entries.end() && entry->offset < end; ++entry) {
        held_.add(entry->keys, fresh_);
    }
    position_.size = file_->size();
    // Death after this commit and before the receipts complete: the frames come again, and the successor
    // finds their keys held.
    commit();

    space_.wrote(chunks.size());
    sync_due_ = std::min(sync_due_, now() + settings_.sync);
    return end;
}

void FileSeries::add_assessment(const RunAssessment& assessment) {
    recording::Bytes chunk;
    recording::append_chunk(chunk,
                            {.kind = recording::ChunkKind::assessment,
                             .tag = position_.tag,
                             .stream = assessment.id,
                             .first = assessment.serial},
                            text_bytes(encode_assessment(assessment)));
    resume();
    // It will stand in the file twice: here, in case the file is never closed, and in the footer.
    if (file_ && file_->size() + 2 * chunk.size() + recording::footer_size(catalog_, index_.size()) >
                     settings_.rotate_size) {
        close();
    }
    learn(chunk);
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
    file_->write(recording::encode_footer(catalog_, index_, file_->size(), position_.tag,
                                          is_last ? recording::ChunkHead::last_file : 0));
    try {
        file_->finish();
    } catch (const recording::SyncError& error) {
        // Trying again would bring nothing back.
        note_failed_sync(error);
    }
    position_.size = file_->size();
    ++position_.files;
    position_.ended = is_last;
    closed_.push_back(position_.file);
    leave_file();
    // Death after it: the successor renames the file if that is still to do, and announces it.
    commit();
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
    } catch (const recording::SyncError& error) {
        note_failed_sync(error);
        throw;
    }
    sync_due_ = never;
}

void FileSeries::settle() {
    try {
        sync();
    } catch (const recording::SyncError&) {
        // The loss is noted, and trying again would bring nothing back.
        sync_due_ = never;
    }
}

void FileSeries::note_failed_sync(const recording::SyncError& error) {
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
            recording::publish_file(open_path_of(file), path_of(file));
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
        recording::BlockFile::resume(open_path(), position_.size).sync();
    } catch (const recording::SyncError& error) {
        note_failed_sync(error);
    } catch (const Error& error) {
        // As when the kernel has made a failing disk read-only.
        losses_.push_back(std::string(error.what()) + "; frames in that file may be lost");
    }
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

}  // namespace weir::devices
