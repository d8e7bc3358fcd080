#include "recording/footer.h"

#include <algorithm>
#include <iterator>

#include "format/note.h"

namespace weir::recording {
namespace {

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

void index_chunk(std::vector<Extent>& index, const ChunkHead& head, ByteCount offset) {
    const bool unframed = head.kind == ChunkKind::unframed;
    const Extent added{head.stream,
                       offset,
                       offset + head.size(),
                       head.first,
                       unframed ? head.first : head.last,
                       unframed ? Extent::unframed : head.longest};
    const auto latest = std::find_if(index.rbegin(), index.rend(), [&](const Extent& extent) {
        return extent.stream == head.stream && extent.is_unframed() == unframed;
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
    std::vector<Extent> unframed;
    std::vector<Extent> frames;
    std::ranges::partition_copy(index, std::back_inserter(unframed), std::back_inserter(frames),
                                &Extent::is_unframed);
    if (!unframed.empty()) {
        append_chunk(out, {.kind = ChunkKind::unframed_index, .tag = tag},
                     std::as_bytes(std::span(unframed)));
    }
    append_chunk(out, {.kind = ChunkKind::index, .tag = tag}, std::as_bytes(std::span(frames)));
    append_chunk(
        out,
        {.kind = ChunkKind::end, .tag = tag, .first = offset, .last = offset + out.size(), .flags = flags},
        {});
    return out;
}

ByteCount footer_size(const Catalog& catalog, std::size_t extents) {
    return catalog.size() + extents * sizeof(Extent) + 3 * sizeof(ChunkHead);
}

}  // namespace weir::recording
