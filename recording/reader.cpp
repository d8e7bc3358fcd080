#include "recording/reader.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "core/error.h"
#include "core/options/options.h"
#include "recording/codec.h"
#include "recording/contents.h"
#include "recording/footer.h"
#include "recording/membership.h"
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

RecordedStream& Recording::Contents::meet(std::uint64_t id) {
    auto stream = std::find_if(streams.begin(), streams.end(),
                               [id](const RecordedStream& known) { return known.info.id == id; });
    if (stream == streams.end()) {
        stream = streams.insert(stream, RecordedStream{.info = {id, "", "unknown", "null"}});
    }
    stream->run = std::max(stream->run, states.back().about.run);
    if (stream->files.empty() || stream->files.back() != states.size() - 1) {
        stream->files.push_back(states.size() - 1);
    }
    return *stream;
}

void Recording::Contents::read_description(ChunkFile& file, const ChunkHead& head, ByteCount offset) {
    Bytes body;
    if (!file.read_body(head, offset, body)) {
        return;
    }
    if (std::optional<StreamDescription> description = decode_stream(head.stream, body)) {
        RecordedStream& stream = meet(head.stream);
        stream.info = std::move(description->info);
        stream.seen = stream.seen == 0 ? description->seen : std::min(stream.seen, description->seen);
    } else {
        file.pass_over(offset, head.size(), "a stream's description makes no sense");
    }
}

void Recording::Contents::read_note(ChunkFile& file, const ChunkHead& head, ByteCount offset) {
    const auto stream =
        std::ranges::find(streams, head.stream, [](const auto& each) { return each.info.id; });
    Bytes body;
    if (stream == streams.end() || (stream->account && stream->account_serial >= head.first) ||
        !file.read_body(head, offset, body)) {
        return;
    }
    if (std::optional<format::Note> note = format::decode_note(body);
        note && (!note->sources.empty() || note->totals.ended != 0)) {
        stream->account = std::move(note);
        stream->account_serial = head.first;
    }
}

void Recording::Contents::read_assessment(ChunkFile& file, const ChunkHead& head, ByteCount offset) {
    Bytes body;
    if (!file.read_body(head, offset, body)) {
        return;
    }
    if (const std::optional<RunAssessment> assessment = decode_assessment(bytes_text(body))) {
        assessments.learn(*assessment);
        states.back().about.assessments.insert(assessment->id);
    } else {
        file.pass_over(offset, head.size(), "a run's assessment makes no sense");
    }
}

void Recording::Contents::learn(ChunkFile& file, const ChunkHead& head, ByteCount offset) {
    if (head.kind == ChunkKind::stream) {
        read_description(file, head, offset);
    } else if (head.kind == ChunkKind::note) {
        read_note(file, head, offset);
    } else if (head.kind == ChunkKind::assessment) {
        read_assessment(file, head, offset);
    } else if (head.kind == ChunkKind::end) {
        states.back().about.complete = true;
        states.back().about.is_last = (head.flags & ChunkHead::last_file) != 0;
    }
}

void Recording::Contents::sort_streams(std::size_t first) {
    // If the files do not say when a stream was first seen, order by its position in them.
    const auto start_of = [this](const RecordedStream& stream) {
        const std::vector<Stretch>& own = stretches[stream.info.id];
        return own.empty() ? std::pair<std::size_t, ByteCount>()
                           : std::pair(own[0].file, own[0].extent.begin);
    };
    const auto key_of = [](const RecordedStream& stream) {
        return std::tie(stream.run, stream.name(), stream.info.node, stream.info.device, stream.seen);
    };
    std::stable_sort(streams.begin() + static_cast<std::ptrdiff_t>(first), streams.end(),
                     [&](const RecordedStream& left, const RecordedStream& right) {
                         return key_of(left) != key_of(right) ? key_of(left) < key_of(right)
                                                              : start_of(left) < start_of(right);
                     });
}

/// Returns whether the footer is whole, so that the rest of the file need not be scanned.
bool Recording::Contents::read_footer(ChunkFile& file, ByteCount offset, std::vector<Extent>& index) {
    const std::size_t damage_before = states.back().damage.size();
    bool indexed = false;
    file.walk(offset, UINT64_MAX, [&](const ChunkHead& head, ByteCount at) {
        Bytes body;
        learn(file, head, at);
        const bool is_index = head.kind == ChunkKind::index || head.kind == ChunkKind::unframed_index;
        if (is_index && file.read_body(head, at, body)) {
            indexed = head.kind == ChunkKind::index && body.size() % sizeof(Extent) == 0;
            for (std::size_t row = 0; row < body.size() / sizeof(Extent); ++row) {
                index.push_back(load<Extent>(body.data() + row * sizeof(Extent)));
            }
        }
    });
    const auto plausible = [&](const Extent& row) {
        return row.begin < row.end && row.end <= offset &&
               (row.is_unframed() || has_credible_longest(file, row));
    };
    return indexed && states.back().damage.size() == damage_before &&
           std::all_of(index.begin(), index.end(), plausible);
}

void Recording::Contents::add_file(const std::string& path, bool listed) {
    const struct stat status = status_of(path);
    if (!S_ISREG(status.st_mode)) {
        throw UsageError(path + " is not a regular file");
    }
    FileState& state = states.emplace_back(FileState{{path, static_cast<ByteCount>(status.st_size)}});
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
            if (head.has_data()) {
                index_chunk(index, with_credible_longest(head), offset);
            }
            learn(file, head, offset);
        });
    }
    for (const Extent& extent : index) {
        RecordedStream& stream = meet(extent.stream);
        if (extent.is_unframed()) {
            stream.has_unframed = true;
            unframed[extent.stream].push_back({extent, states.size() - 1});
            continue;
        }
        stream.longest = std::max(stream.longest, extent.longest);
        stretches[extent.stream].push_back({extent, states.size() - 1});
    }
    files.push_back(state.about);
}

Recording::Recording(const std::vector<std::string>& paths) : contents_(std::make_unique<Contents>()) {
    std::set<std::pair<dev_t, ino_t>> seen;
    for (const std::string& path : paths) {
        const bool is_directory = S_ISDIR(status_of(path).st_mode);
        const std::vector<std::string> members = is_directory ? find_recordings(path) : std::vector{path};
        if (members.empty()) {
            throw UsageError(path + " holds no recording (no file named *.weir or *.weir.part)");
        }
        // Dead letters are not numbered in a row.
        const bool listed = is_directory && path.find(dead_letter_folder) == std::string::npos;
        const std::size_t known = contents_->streams.size();
        for (const std::string& member : members) {
            const struct stat status = status_of(member);
            if (seen.emplace(status.st_dev, status.st_ino).second) {
                contents_->add_file(member, listed);
            }
        }
        contents_->sort_streams(known);
    }
    contents_->absent = find_absent(contents_->files);
}

Recording::Recording(Recording&&) noexcept = default;
Recording& Recording::operator=(Recording&&) noexcept = default;
Recording::~Recording() = default;

const std::vector<RecordedFile>& Recording::files() const {
    return contents_->files;
}

const std::vector<RecordedStream>& Recording::streams() const {
    return contents_->streams;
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
    std::erase_if(contents_->streams, [&nodes](const RecordedStream& stream) {
        return !nodes.empty() && std::ranges::find(nodes, stream.info.node) == nodes.end();
    });
}

const RunAssessments& Recording::assessments() const {
    return contents_->assessments;
}

void Recording::survey(const NoteVisitor& visit) const {
    std::map<std::uint64_t, std::size_t> positions;
    for (const RecordedStream& stream : streams()) {
        positions.emplace(stream.info.id, positions.size());
    }
    std::set<std::pair<std::uint64_t, std::uint64_t>> shown;
    Bytes body;
    for (FileState& state : contents_->states) {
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
    for (const FileState& state : contents_->states) {
        for (const auto& [offset, damage] : state.damage) {
            all.push_back(damage);
        }
    }
    return all;
}

const std::vector<std::string>& Recording::absent() const {
    return contents_->absent;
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
