#include "recording/chunk_file.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "core/checksums.h"
#include "core/error.h"
#include "recording/codec.h"
#include "recording/paths.h"
#include "recording/recording_file.h"

namespace weir::recording {
namespace {

constexpr std::size_t window_size = 64 * kib;
/// How far into a file without a header the first chunk may lie.
constexpr ByteCount search_limit = 64 * mib;

SeriesPlace read_series_place(const Value& origin) {
    SeriesPlace place;
    if (!origin["previous"].is_null()) {
        place.previous = static_cast<std::uint32_t>(origin["previous"].as_count());
    }
    for (const Value& recorder : origin["beside"].items()) {
        place.beside.push_back(recorder.as_text());
    }
    return place;
}

}  // namespace

ChunkFile::ChunkFile(FileState& state) : state_(state) {
    const std::string& path = state.about.path;
    fd_.reset(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!fd_ && errno == ENOENT && path.ends_with(open_suffix)) {
        // The recorder has finished and renamed the file since we listed it.
        fd_.reset(::open(path.substr(0, path.size() - open_suffix.size()).c_str(), O_RDONLY | O_CLOEXEC));
    }
    if (!fd_) {
        throw_errno("cannot open " + path);
    }
}

bool ChunkFile::read(ByteCount offset, ByteSpan out) const {
    while (!out.empty()) {
        const ssize_t got = ::pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
        if (got > 0) {
            offset += static_cast<ByteCount>(got);
            out = out.subspan(static_cast<std::size_t>(got));
        } else if (got == 0 || errno != EINTR) {
            return false;
        }
    }
    return true;
}

/// At least `least` bytes from `offset`, which the file must have. What cannot be read looks like garbage.
ByteView ChunkFile::peek(ByteCount offset, std::size_t least, std::size_t ahead) {
    if (offset < window_offset_ || offset + least > window_offset_ + window_.size()) {
        window_offset_ = offset;
        window_.assign(std::min<ByteCount>(std::max(least, ahead), state_.about.size - offset),
                       std::byte{0xff});
        read(offset, window_);
    }
    return ByteView(window_).subspan(offset - window_offset_);
}

std::optional<ChunkHead> ChunkFile::head_at(ByteCount offset, std::size_t ahead) {
    if (offset > state_.about.size || state_.about.size - offset < sizeof(ChunkHead)) {
        return std::nullopt;
    }
    const auto head = load<ChunkHead>(peek(offset, sizeof(ChunkHead), ahead).data());
    if (!is_sound(head) || head.tag != state_.tag.value_or(head.tag)) {
        return std::nullopt;
    }
    state_.tag = head.tag;
    return head;
}

/// The offset of the first sound head from `from` on, or `limit` if there is none before that.
ByteCount ChunkFile::search(ByteCount from, ByteCount limit) {
    const std::string_view magic(chunk_magic.data(), chunk_magic.size());
    while (from < limit && state_.about.size - from >= sizeof(ChunkHead)) {
        const std::string_view text = bytes_text(peek(from, sizeof(ChunkHead), window_size));
        const std::size_t found = text.find(magic);
        if (found == std::string_view::npos) {
            from += text.size() - magic.size() + 1;
        } else if (head_at(from + found, window_size)) {
            return std::min(from + found, limit);
        } else {
            from += found + 1;
        }
    }
    return limit;
}

void ChunkFile::pass_over(ByteCount offset, ByteCount size, std::string cause) {
    state_.damage.try_emplace(offset, Damage{state_.about.path, offset, size, std::move(cause)});
}

bool ChunkFile::read_header() {
    RecordedFile& about = state_.about;
    FileHead head{.magic = {}};
    read(0, std::as_writable_bytes(std::span(&head, 1)));
    if (!is_sound(head)) {
        const ByteCount limit = std::min(about.size, search_limit);
        return head.magic == recording_magic || (has_recording_name(about.path) && search(0, limit) < limit);
    }
    if (head.version != recording_version) {
        throw Error(fmt::format("{}: the recording has format version {}, and this weir reads version {}",
                                about.path, head.version, recording_version));
    }
    about.run = head.run;
    about.part = head.part;
    about.tag = head.tag;
    state_.tag = head.tag;
    state_.start = std::min<ByteCount>(sizeof head + ByteCount{head.length}, about.size);

    Bytes json(state_.start - std::min(state_.start, sizeof head));
    try {
        if (!read(sizeof head, json) || crc32c(json) != head.body_crc) {
            throw Error("its checksum is wrong");
        }
        const Value origin = parse_json(bytes_text(json));
        about.node = origin["node"].as_text();
        about.device = origin["device"].as_text();
        const Value& comment = origin["configuration"]["comment"];
        about.comment = comment.is_null() ? "" : comment.as_text();
        for (const Value& tag : origin["configuration"]["tags"].items()) {
            about.tags.push_back(tag.as_text());
        }
        if (origin.has("previous")) {
            about.series = read_series_place(origin);
        }
    } catch (const Error&) {
        state_.start = 0;
    }
    return true;
}

std::optional<ByteCount> ChunkFile::find_footer() {
    const ByteCount offset = state_.about.size - std::min(state_.about.size, sizeof(ChunkHead));
    const std::optional<ChunkHead> mark = head_at(offset, 0);
    if (mark && mark->kind == ChunkKind::end && mark->last == offset && mark->first < offset) {
        return mark->first;
    }
    return std::nullopt;
}

void ChunkFile::name_gap(ByteCount begin, ByteCount end) {
    const ByteCount size = end - begin;
    const bool last = end == state_.about.size;
    if (last && size < RecordingFile::block && end % RecordingFile::block == 0) {
        const ByteView rest = peek(begin, size, 0);
        if (std::all_of(rest.begin(), rest.end(), [](std::byte byte) { return byte == std::byte{0}; })) {
            // These zeros are the recorder's padding of an open file's last block.
            return;
        }
    }
    if (begin == 0) {
        pass_over(begin, size, "the header is damaged");
    } else if (last && (size < sizeof(ChunkHead) || head_at(begin, 0))) {
        pass_over(begin, size, "the file ends inside a chunk");
    } else {
        pass_over(begin, size, "no chunk starts here");
    }
}

void ChunkFile::walk(ByteCount begin, ByteCount end, const Visitor& visit) {
    const ByteCount size = state_.about.size;
    end = std::min(end, size);
    ByteCount searched = begin;
    std::size_t ahead = 0;
    for (ByteCount offset = begin; offset < end;) {
        const std::optional<ChunkHead> head = head_at(offset, ahead);
        if (head && head->size() <= size - offset) {
            visit(*head, offset);
            // Between large chunks, reading ahead would only fetch frames.
            ahead = head->length < page_size ? window_size : 0;
            searched = offset + 1;
            offset += head->size();
            continue;
        }
        // If the previous chunk lost bytes, the next one starts inside the range that it claims.
        ByteCount next = search(searched, offset);
        if (next == offset) {
            next = search(offset + 1, size);
            name_gap(offset, next);
        }
        searched = offset = next;
    }
}

void ChunkFile::prefetch(ByteCount begin, ByteCount end) const {
    // The kernel cuts each request to about the disk's largest transfer.
    constexpr ByteCount step = mib;
    for (ByteCount offset = begin; offset < std::min(end, begin + 64 * mib); offset += step) {
        ::posix_fadvise(fd_.get(), static_cast<off_t>(offset), step, POSIX_FADV_WILLNEED);
    }
}

bool ChunkFile::read_body(const ChunkHead& head, ByteCount offset, Bytes& body) {
    const bool plain = Codec{head.codec} == Codec::plain;
    Bytes& stored = plain ? body : compressed_;
    stored.resize(head.length);
    if (!read(offset + sizeof head, stored)) {
        pass_over(offset, head.size(), "the chunk cannot be read");
        return false;
    }
    if (crc32c(stored) != head.body_crc) {
        const std::string what =
            head.kind == ChunkKind::frames
                ? fmt::format("{} frames numbered {} to {}", head.frames, head.first, head.last)
                : "a chunk without frames";
        pass_over(offset, head.size(), "wrong checksum of " + what);
        return false;
    }
    if (!knows_codec(head)) {
        pass_over(offset, head.size(), fmt::format("this weir does not know codec {}", head.codec));
        return false;
    }
    if (!plain && !decompress_body(head, stored, body)) {
        pass_over(
            offset, head.size(),
            fmt::format("cannot decompress {} frames numbered {} to {}", head.frames, head.first, head.last));
        return false;
    }
    return true;
}

}  // namespace weir::recording
