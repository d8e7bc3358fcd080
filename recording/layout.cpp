#include "recording/layout.h"

#include <sys/random.h>

#include <algorithm>
#include <iterator>

#include "core/checksums.h"
#include "core/error.h"
#include "format/note.h"

namespace weir::recording {
namespace {

template <class Head>
std::uint32_t head_crc(const Head& head) {
    return crc32c(bytes_of(head).first(offsetof(Head, head_crc)));
}

/// Zigzag encoding, which maps a small positive or negative difference to a small number.
std::uint64_t zigzag(std::uint64_t difference) {
    return (difference << 1U) ^ (0 - (difference >> 63U));
}

std::uint64_t unzigzag(std::uint64_t code) {
    return (code >> 1U) ^ (0 - (code & 1U));
}

std::byte* put_varint(std::byte* out, std::uint64_t value) {
    for (; value >= 0x80; value >>= 7U) {
        *out++ = static_cast<std::byte>(value | 0x80U);
    }
    *out++ = static_cast<std::byte>(value);
    return out;
}

bool take_varint(ByteView& in, std::uint64_t& value) {
    value = 0;
    for (unsigned shift = 0; shift < 64 && !in.empty(); shift += 7) {
        const auto byte = std::to_integer<std::uint64_t>(in.front());
        in = in.subspan(1);
        value |= (byte & 0x7fU) << shift;
        if (byte < 0x80) {
            return true;
        }
    }
    return false;
}

void append_all(Bytes& out, const std::map<std::uint64_t, Bytes>& chunks) {
    for (const auto& [stream, chunk] : chunks) {
        out.insert(out.end(), chunk.begin(), chunk.end());
    }
}

/// Replaces `latest` with the chunk if that has a higher serial, and returns whether it did.
bool keep_if_later(Bytes& latest, const ChunkHead& head, ByteView body) {
    if (!latest.empty() && load<ChunkHead>(latest.data()).first >= head.first) {
        return false;
    }
    latest.clear();
    append_chunk(latest, head, body);
    return true;
}

}  // namespace

std::size_t encode_run(std::byte* out, const FrameRun& run, const FrameRun& before) {
    std::byte* next = put_varint(out, zigzag(run.first - before.end()));
    next = put_varint(next, run.count);
    next = put_varint(next, run.length);
    next = put_varint(next, zigzag(run.arrival - before.arrival));
    return static_cast<std::size_t>(next - out);
}

bool decode_runs(const ChunkHead& head, ByteView body, std::vector<FrameRun>& runs) {
    runs.clear();
    if (head.table > body.size() || head.last == UINT64_MAX || head.longest > body.size()) {
        return false;
    }
    const std::size_t data_size = body.size() - head.table;
    ByteView table = body.subspan(data_size);
    FrameRun run;
    std::size_t offset = 0;
    std::uint64_t frames = 0;
    while (!table.empty()) {
        std::uint64_t step = 0;
        std::uint64_t count = 0;
        std::uint64_t length = 0;
        std::uint64_t delay = 0;
        if (!take_varint(table, step) || !take_varint(table, count) || !take_varint(table, length) ||
            !take_varint(table, delay)) {
            return false;
        }
        const std::uint64_t first = run.end() + unzigzag(step);
        const bool numbers_fit = first >= head.first && first <= head.last && count <= head.last - first + 1;
        if (count == 0 || count > transport::max_handle_frames || !numbers_fit || length > head.longest ||
            count * length > data_size - offset) {
            return false;
        }
        run = {first, static_cast<std::uint32_t>(count), static_cast<std::uint32_t>(length),
               run.arrival + unzigzag(delay), offset};
        runs.push_back(run);
        offset += count * length;
        frames += count;
    }
    return offset == data_size && frames == head.frames;
}

ChunkHead sealed(ChunkHead head, ByteView body) {
    head.length = static_cast<std::uint32_t>(body.size());
    head.body_crc = crc32c(body);
    head.head_crc = head_crc(head);
    return head;
}

bool is_sound(const ChunkHead& head) {
    return head.magic == chunk_magic && head.head_crc == head_crc(head);
}

bool is_sound(const FileHead& head) {
    return head.magic == recording_magic && head.head_crc == head_crc(head);
}

void append_chunk(Bytes& out, const ChunkHead& head, ByteView body) {
    const std::size_t start = out.size();
    out.resize(start + sizeof head);
    store(out.data() + start, sealed(head, body));
    out.insert(out.end(), body.begin(), body.end());
}

std::uint32_t random_tag() {
    std::uint32_t tag = 0;
    if (::getentropy(&tag, sizeof tag) != 0) {
        throw_errno("cannot get a random number");
    }
    return tag;
}

Bytes encode_header(const RecordingOrigin& origin, std::uint32_t part, std::uint32_t tag,
                    const std::optional<SeriesPlace>& place) {
    Value about = Value::map();
    about.set("node", origin.node);
    about.set("device", origin.device);
    if (place) {
        about.set("previous", place->previous ? Value(*place->previous) : Value());
        Value& beside = about.set("beside", Value::list());
        for (const std::string& recorder : place->beside) {
            beside.push(recorder);
        }
    }
    about.set("configuration", origin.configuration);
    const std::string json = to_json(about);

    FileHead head{.length = static_cast<std::uint32_t>(json.size()),
                  .run = origin.run,
                  .created = wall_time(),
                  .part = part,
                  .tag = tag,
                  .body_crc = crc32c(text_bytes(json))};
    head.head_crc = head_crc(head);
    Bytes out(sizeof head + json.size());
    store(out.data(), head);
    std::memcpy(out.data() + sizeof head, json.data(), json.size());
    return out;
}

std::string encode_stream(const StreamDescription& stream) {
    Value about = Value::map();
    about.set("node", stream.info.node);
    about.set("device", stream.info.device);
    if (!stream.info.stage.empty()) {
        about.set("stage", stream.info.stage);
    }
    about.set("seen", stream.seen);
    about.set("format", stream.info.format);
    return to_json(about);
}

std::optional<StreamDescription> decode_stream(std::uint64_t id, ByteView body) {
    try {
        const Value about = parse_json(bytes_text(body));
        return StreamDescription{
            {id, about["node"].as_text(), about["device"].as_text(), about["format"].as_text(),
             about.has("stage") ? about["stage"].as_text() : ""},
            about.has("seen") ? about["seen"].as_count() : 0};
    } catch (const Error&) {
        return std::nullopt;
    }
}

void index_chunk(std::vector<Extent>& index, const ChunkHead& head, ByteCount offset) {
    const bool is_frames = head.kind != ChunkKind::unframed && head.kind != ChunkKind::context;
    const std::uint64_t mark = head.kind == ChunkKind::unframed ? Extent::unframed : Extent::contexts;
    const Extent added{head.stream,
                       offset,
                       offset + head.size(),
                       head.first,
                       is_frames ? head.last : head.first,
                       is_frames ? head.longest : mark};
    const auto latest = std::find_if(index.rbegin(), index.rend(), [&](const Extent& extent) {
        return extent.stream == head.stream && extent.kind() == added.kind();
    });
    if (latest == index.rend() || offset - latest->begin >= std::max(16 * mib, offset / 64)) {
        index.push_back(added);
        return;
    }
    latest->end = added.end;
    latest->first = std::min(latest->first, added.first);
    latest->last = std::max(latest->last, added.last);
    latest->longest = std::max(latest->longest, added.longest);
}

bool Catalog::learn(const ChunkHead& head, ByteView body) {
    if (head.kind == ChunkKind::stream && !descriptions_.contains(head.stream)) {
        append_chunk(descriptions_[head.stream], head, body);
        return true;
    }
    if (head.kind == ChunkKind::assessment) {
        return keep_if_later(assessments_[head.stream], head, body);
    }
    const std::optional<format::Note> note =
        head.kind == ChunkKind::note ? format::decode_note(body) : std::nullopt;
    if (!note || (note->sources.empty() && note->totals.ended == 0)) {
        return false;
    }
    return keep_if_later(totals_[head.stream], head, body);
}

Bytes Catalog::opening_chunks() const {
    Bytes out;
    append_all(out, descriptions_);
    append_all(out, assessments_);
    return out;
}

Bytes Catalog::chunks() const {
    Bytes out = opening_chunks();
    append_all(out, totals_);
    return out;
}

ByteCount Catalog::size() const {
    ByteCount size = 0;
    for (const auto* chunks : {&descriptions_, &totals_, &assessments_}) {
        for (const auto& [stream, chunk] : *chunks) {
            size += chunk.size();
        }
    }
    return size;
}

Bytes encode_footer(const Catalog& catalog, const std::vector<Extent>& index, ByteCount offset,
                    std::uint32_t tag, std::uint32_t flags) {
    Bytes out = catalog.chunks();
    for (const auto& kinds : {std::pair(ChunkKind::context, ChunkKind::context_index),
                              std::pair(ChunkKind::unframed, ChunkKind::unframed_index),
                              std::pair(ChunkKind::frames, ChunkKind::index)}) {
        std::vector<Extent> rows;
        std::ranges::copy_if(index, std::back_inserter(rows),
                             [&kinds](const Extent& row) { return row.kind() == kinds.first; });
        if (!rows.empty() || kinds.first == ChunkKind::frames) {
            append_chunk(out, {.kind = kinds.second, .tag = tag}, std::as_bytes(std::span(rows)));
        }
    }
    append_chunk(
        out,
        {.kind = ChunkKind::end, .tag = tag, .first = offset, .last = offset + out.size(), .flags = flags},
        {});
    return out;
}

ByteCount footer_size(const Catalog& catalog, std::size_t extents) {
    return catalog.size() + extents * sizeof(Extent) + 4 * sizeof(ChunkHead);
}

}  // namespace weir::recording
