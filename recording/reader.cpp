#include "recording/reader.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <tuple>

#include "core/error.h"
#include "core/options/options.h"
#include "recording/codec.h"
#include "recording/layout.h"
#include "recording/paths.h"

namespace weir::recording {
namespace {

/// Also finds a `.part` file that its recorder has just finished and renamed.
struct stat status_of(std::string path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) == 0) {
        return status;
    }
    const std::string problem = fmt::format("cannot open {}: {}", path, errno_text());
    if (path.ends_with(open_suffix)) {
        path.resize(path.size() - open_suffix.size());
        if (::stat(path.c_str(), &status) == 0) {
            return status;
        }
    }
    throw UsageError(problem);
}

/// Callers allocate room for the longest frame, so limit that claim to what the chunk can hold.
ChunkHead with_credible_longest(ChunkHead head) {
    head.longest = static_cast<std::uint32_t>(std::min<ByteCount>(head.longest, most_plain_size(head)));
    return head;
}

/// Only a compressed frame can be longer than its extent, and then a chunk's head must confirm the index.
bool has_credible_longest(ChunkFile& file, const Extent& row) {
    bool credible = row.longest < row.end - row.begin;
    if (!credible) {
        file.walk(row.begin, row.end, [&](const ChunkHead& head, ByteCount) {
            credible = credible || with_credible_longest(head).longest >= row.longest;
        });
    }
    return credible;
}

/// The files of one recorder in one run, by part.
using Parts = std::map<std::uint32_t, const RecordedFile*>;
/// Two runs or two nodes can have one name, so the files' tag is a part of the key.
using AllSeries = std::map<std::pair<std::string, std::uint32_t>, Parts>;

AllSeries sort_into_series(const std::vector<RecordedFile>& files) {
    AllSeries all;
    for (const RecordedFile& file : files) {
        if (file.series) {
            const RecordedFile*& entry =
                all[{series_name(file.node, file.device, file.run), file.tag}][file.part];
            // Of two copies, prefer the finished one.
            entry = entry != nullptr && entry->complete ? entry : &file;
        }
    }
    // If the header is damaged or names no series, use the file's name.
    for (const RecordedFile& file : files) {
        if (const std::optional<PartName> name =
                file.series ? std::nullopt : parse_recording_name(file.path)) {
            const auto known = all.lower_bound({name->series, 0});
            const bool fits = known != all.end() && known->first.first == name->series;
            (fits ? known->second : all[{name->series, 0}]).emplace(name->part, &file);
        }
    }
    return all;
}

std::string absence(const std::string& series, const std::string& which) {
    return fmt::format("{}: {} absent: removed, archived or in another directory", series, which);
}

void add_holes(const std::string& series, const Parts& parts, std::vector<std::string>& lines) {
    std::uint64_t expected = 0;
    for (const auto& [part, file] : parts) {
        // Without series information in the header, only a hole between two names is evidence.
        std::optional<std::uint64_t> previous;
        if (file->series) {
            previous = file->series->previous;
        } else if (expected != 0) {
            previous = part - 1;
        }
        if (previous && *previous >= expected) {
            lines.push_back(absence(series, *previous == expected ? fmt::format("file {:04} is", expected)
                                                                  : fmt::format("files {:04} to {:04} are",
                                                                                expected, *previous)));
        }
        expected = std::uint64_t{part} + 1;
    }
    // An unfinished file is reported separately, and does not imply that another followed it.
    const RecordedFile& newest = *parts.rbegin()->second;
    if (newest.series && newest.complete && !newest.is_last) {
        lines.push_back(fmt::format(
            "{}: the files after {:04} are absent: removed, archived, in another directory or never written",
            series, newest.part));
    }
}

/// An archive may well hold the files of one recorder alone, so only a run directory must have all.
bool lies_in_its_run_directory(const RecordedFile& file) {
    std::error_code ignored;
    const std::string folder = std::filesystem::weakly_canonical(file.path, ignored).parent_path();
    return folder.ends_with(run_directory("", file.run));
}

/// Returns a line for each range of files that belongs with `files` but is missing.
///
/// Only series that were found in a directory are checked. A user who names files one by one has chosen them.
std::vector<std::string> find_absent(const std::vector<RecordedFile>& files) {
    const AllSeries all = sort_into_series(files);
    std::set<std::string> names;
    for (const auto& [key, parts] : all) {
        names.insert(key.first);
    }
    std::vector<std::string> lines;
    for (const auto& [key, parts] : all) {
        if (std::ranges::any_of(parts, [](const auto& part) { return part.second->listed; })) {
            add_holes(key.first, parts, lines);
        }
    }
    for (const RecordedFile& file : files) {
        if (!file.series || !file.listed) {
            continue;
        }
        for (const std::string& recorder : file.series->beside) {
            const std::string name = series_name(file.node, recorder, file.run);
            if (!names.contains(name) && lies_in_its_run_directory(file)) {
                names.insert(name);
                lines.push_back(absence(name, "all files are"));
            }
        }
    }
    return lines;
}

}  // namespace

bool is_recording(const std::string& path) {
    struct stat status {};
    if (::stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) {
        return false;
    }
    FileState state{{path, static_cast<ByteCount>(status.st_size)}};
    std::optional<ChunkFile> file;
    try {
        return file.emplace(state).read_header();
    } catch (const Error&) {
        // Once the file is open, only a later format version throws. Opening it as a Recording reports that.
        return file.has_value();
    }
}

bool answers_to(std::span<const RecordedStream> all, const RecordedStream& stream, std::string_view device) {
    const auto is_own = [&](const RecordedStream& other) {
        return other.name() == device && other.run == stream.run && other.info.node == stream.info.node;
    };
    return stream.name() == device || (stream.info.device == device && std::ranges::none_of(all, is_own));
}

RecordedStream& Recording::meet(std::uint64_t id) {
    auto stream = std::find_if(streams_.begin(), streams_.end(),
                               [id](const RecordedStream& known) { return known.info.id == id; });
    if (stream == streams_.end()) {
        stream = streams_.insert(stream, RecordedStream{.info = {id, "", "unknown", "null"}});
        stretches_.try_emplace(id);
        unframed_.try_emplace(id);
        contexts_.try_emplace(id);
    }
    stream->run = std::max(stream->run, states_.back().about.run);
    if (stream->files.empty() || stream->files.back() != states_.size() - 1) {
        stream->files.push_back(states_.size() - 1);
    }
    return *stream;
}

void Recording::read_note(ChunkFile& file, const ChunkHead& head, ByteCount offset) {
    const auto stream =
        std::ranges::find(streams_, head.stream, [](const auto& each) { return each.info.id; });
    Bytes body;
    if (stream == streams_.end() || (stream->account && stream->account_serial >= head.first) ||
        !file.read_body(head, offset, body)) {
        return;
    }
    if (std::optional<format::Note> note = format::decode_note(body);
        note && (!note->sources.empty() || note->totals.ended != 0)) {
        stream->account = std::move(note);
        stream->account_serial = head.first;
    }
}

void Recording::learn(ChunkFile& file, const ChunkHead& head, ByteCount offset) {
    Bytes body;
    if (head.kind == ChunkKind::stream && file.read_body(head, offset, body)) {
        if (std::optional<StreamDescription> description = decode_stream(head.stream, body)) {
            RecordedStream& stream = meet(head.stream);
            stream.info = std::move(description->info);
            stream.seen = stream.seen == 0 ? description->seen : std::min(stream.seen, description->seen);
        } else {
            file.pass_over(offset, head.size(), "a stream's description makes no sense");
        }
    } else if (head.kind == ChunkKind::assessment && file.read_body(head, offset, body)) {
        if (const std::optional<RunAssessment> assessment = decode_assessment(bytes_text(body))) {
            assessments_.learn(*assessment);
            states_.back().about.assessments.insert(assessment->id);
        } else {
            file.pass_over(offset, head.size(), "a run's assessment makes no sense");
        }
    } else if (head.kind == ChunkKind::note) {
        read_note(file, head, offset);
    } else if (head.kind == ChunkKind::end) {
        states_.back().about.complete = true;
        states_.back().about.is_last = (head.flags & ChunkHead::last_file) != 0;
    }
}

void Recording::sort_streams(std::size_t first) {
    // If the files do not say when a stream was first seen, order by its position in them.
    const auto start_of = [this](const RecordedStream& stream) {
        const std::vector<Stretch>& own = stretches_[stream.info.id];
        return own.empty() ? std::pair<std::size_t, ByteCount>()
                           : std::pair(own[0].file, own[0].extent.begin);
    };
    const auto key_of = [](const RecordedStream& stream) {
        return std::tie(stream.run, stream.name(), stream.info.node, stream.info.device, stream.seen);
    };
    std::stable_sort(streams_.begin() + static_cast<std::ptrdiff_t>(first), streams_.end(),
                     [&](const RecordedStream& left, const RecordedStream& right) {
                         return key_of(left) != key_of(right) ? key_of(left) < key_of(right)
                                                              : start_of(left) < start_of(right);
                     });
}

/// Returns whether the footer is whole, so that the rest of the file need not be scanned.
bool Recording::read_footer(ChunkFile& file, ByteCount offset, std::vector<Extent>& index) {
    const std::size_t damage_before = states_.back().damage.size();
    bool indexed = false;
    file.walk(offset, UINT64_MAX, [&](const ChunkHead& head, ByteCount at) {
        Bytes body;
        learn(file, head, at);
        const bool is_index = head.kind == ChunkKind::index || head.kind == ChunkKind::unframed_index ||
                              head.kind == ChunkKind::context_index;
        if (is_index && file.read_body(head, at, body)) {
            indexed = head.kind == ChunkKind::index && body.size() % sizeof(Extent) == 0;
            for (std::size_t row = 0; row < body.size() / sizeof(Extent); ++row) {
                index.push_back(load<Extent>(body.data() + row * sizeof(Extent)));
            }
        }
    });
    const auto plausible = [&](const Extent& row) {
        return row.begin < row.end && row.end <= offset &&
               (row.kind() != ChunkKind::frames || has_credible_longest(file, row));
    };
    return indexed && states_.back().damage.size() == damage_before &&
           std::all_of(index.begin(), index.end(), plausible);
}

void Recording::add_file(const std::string& path, bool listed) {
    const struct stat status = status_of(path);
    if (!S_ISREG(status.st_mode)) {
        throw UsageError(path + " is not a regular file");
    }
    FileState& state = states_.emplace_back(FileState{{path, static_cast<ByteCount>(status.st_size)}});
    state.about.listed = listed;
    ChunkFile file(state);
    // A file that was cut to nothing, or wiped, is still a part of its run.
    if (!file.read_header() && !has_recording_name(path)) {
        throw UsageError(path + " is not a recording");
    }

    if (state.start == 0) {
        // Record the damaged header now, because reading through the index would never reach it.
        file.walk(0, 1, [](const ChunkHead&, ByteCount) {});
    }

    std::vector<Extent> index;
    const std::optional<ByteCount> footer = file.find_footer();
    state.about.complete = footer.has_value();
    if (!footer || !read_footer(file, *footer, index)) {
        index.clear();
        file.walk(state.start, UINT64_MAX, [&](const ChunkHead& head, ByteCount offset) {
            if (head.is_indexed()) {
                index_chunk(index, with_credible_longest(head), offset);
            }
            learn(file, head, offset);
        });
    }
    for (const Extent& extent : index) {
        RecordedStream& stream = meet(extent.stream);
        if (extent.kind() == ChunkKind::context) {
            contexts_[extent.stream].push_back({extent, states_.size() - 1});
            continue;
        }
        if (extent.kind() == ChunkKind::unframed) {
            stream.has_unframed = true;
            unframed_[extent.stream].push_back({extent, states_.size() - 1});
            continue;
        }
        stream.longest = std::max(stream.longest, extent.longest);
        stretches_[extent.stream].push_back({extent, states_.size() - 1});
    }
    files_.push_back(state.about);
}

Recording::Recording(const std::vector<std::string>& paths) {
    std::set<std::pair<dev_t, ino_t>> seen;
    for (const std::string& path : paths) {
        const bool is_directory = S_ISDIR(status_of(path).st_mode);
        const std::vector<std::string> members = is_directory ? find_recordings(path) : std::vector{path};
        if (members.empty()) {
            throw UsageError(path + " holds no recording (no file named *.weir or *.weir.part)");
        }
        // Dead letters are not numbered in a row.
        const bool listed = is_directory && path.find(dead_letter_folder) == std::string::npos;
        const std::size_t known = streams_.size();
        for (const std::string& member : members) {
            const struct stat status = status_of(member);
            if (seen.emplace(status.st_dev, status.st_ino).second) {
                add_file(member, listed);
            }
        }
        sort_streams(known);
    }
    absent_ = find_absent(files_);
}

void Recording::choose_nodes(const std::vector<std::string>& nodes) {
    std::set<std::string_view> known;
    for (const RecordedStream& stream : streams()) {
        known.insert(stream.info.node);
    }
    for (const std::string& node : nodes) {
        if (!known.contains(node)) {
            const std::vector<std::string_view> names(known.begin(), known.end());
            throw UsageError(fmt::format("--node: the recording has no stream of node '{}'{}", node,
                                         names.empty() ? "" : suggestion(node, names)));
        }
    }
    std::erase_if(streams_, [&nodes](const RecordedStream& stream) {
        return !nodes.empty() && std::ranges::find(nodes, stream.info.node) == nodes.end();
    });
}

void Recording::survey(const NoteVisitor& visit) const {
    std::map<std::uint64_t, std::size_t> positions;
    for (const RecordedStream& stream : streams()) {
        positions.emplace(stream.info.id, positions.size());
    }
    std::set<std::pair<std::uint64_t, std::uint64_t>> shown;
    Bytes body;
    for (FileState& state : states_) {
        ChunkFile file(state);
        file.walk(state.start, UINT64_MAX, [&](const ChunkHead& head, ByteCount offset) {
            if (head.kind == ChunkKind::frames || !file.read_body(head, offset, body) ||
                head.kind != ChunkKind::note) {
                return;
            }
            const std::optional<format::Note> note = format::decode_note(body);
            const auto position = positions.find(head.stream);
            if (!note) {
                file.pass_over(offset, head.size(), "a note makes no sense");
            } else if (visit && position != positions.end() &&
                       shown.emplace(head.stream, head.first).second) {
                visit(position->second, head.first, *note);
            }
        });
    }
}

std::vector<Damage> Recording::damage() const {
    std::vector<Damage> all;
    for (const FileState& state : states_) {
        for (const auto& [offset, damage] : state.damage) {
            all.push_back(damage);
        }
    }
    return all;
}

bool Recording::complete() const {
    return absent().empty() && std::all_of(files().begin(), files().end(),
                                           [](const RecordedFile& file) { return file.complete; });
}

std::vector<std::string> Recording::faults() const {
    std::vector<std::string> lines = absent();
    for (const RecordedFile& file : files()) {
        if (!file.complete) {
            lines.push_back(file.path + ": unfinished: it is still being written, or was cut short");
        }
    }
    for (const Damage& piece : damage()) {
        lines.push_back(fmt::format("{}: skipped {} bytes at offset {}: {}", piece.path, piece.size,
                                    piece.offset, piece.cause));
    }
    return lines;
}

}  // namespace weir::recording
