#pragma once

#include <map>

#include "recording/layout.h"

namespace weir::recording {

/// Enters the frame chunk at `offset` in a file's index. Extents widen as the file grows, so that a stream
/// has 64 in its first GiB, and some 45 more with each doubling.
void index_chunk(std::vector<Extent>& index, const ChunkHead& head, ByteCount offset);

/// What each file repeats so that it stands alone: every stream's description and latest totals, and
/// each node's latest assessment of its run.
class Catalog {
public:
    /// Takes in a stream chunk, a note with totals by source, or an assessment. Returns whether that changed
    /// anything.
    bool learn(const ChunkHead& head, ByteView body);

    /// All of it, as chunks. Passing them to learn() makes the same catalog.
    Bytes chunks() const;
    /// What a file starts with: all but the totals.
    Bytes opening_chunks() const;
    ByteCount size() const;

private:
    /// A whole chunk by stream.
    std::map<std::uint64_t, Bytes> descriptions_;
    std::map<std::uint64_t, Bytes> totals_;
    /// A whole chunk by RunAssessment::id.
    std::map<std::uint64_t, Bytes> assessments_;
};

/// What ends a file of `offset` bytes: the catalog, the index and the end mark, which gets `flags`.
Bytes encode_footer(const Catalog& catalog, const std::vector<Extent>& index, ByteCount offset,
                    std::uint32_t tag, std::uint32_t flags = 0);
ByteCount footer_size(const Catalog& catalog, std::size_t extents);

/// Calls `visit(head, body, offset)` for each of the chunks that this process or its predecessor built.
template <class Visit>
void for_each_chunk(ByteView chunks, Visit visit) {
    for (std::size_t offset = 0; offset < chunks.size();) {
        const auto head = load<ChunkHead>(chunks.data() + offset);
        visit(head, chunks.subspan(offset + sizeof head, head.length), offset);
        offset += head.size();
    }
}

}  // namespace weir::recording
