#pragma once

#include <map>

#include "recording/layout.h"

namespace weir::recording {

/// Adds the frame chunk at `offset` to a file's index. Extents widen as the file grows: a stream has 64 in
/// its first GiB, and about 45 more with each doubling.
void index_chunk(std::vector<Extent>& index, const ChunkHead& head, ByteCount offset);

/// The metadata that each file repeats so that it can be read alone: every stream's description and latest
/// totals, and each node's latest assessment of its run.
class Catalog {
public:
    /// Adds a stream chunk, a note with totals by source, or an assessment. Returns whether anything changed.
    bool learn(const ChunkHead& head, ByteView body);

    /// The whole catalog as chunks. Passing them to learn() rebuilds it.
    Bytes chunks() const;
    /// The chunks that start a file: everything but the totals.
    Bytes opening_chunks() const;
    ByteCount size() const;

private:
    /// A whole chunk by stream.
    std::map<std::uint64_t, Bytes> descriptions_;
    std::map<std::uint64_t, Bytes> totals_;
    /// A whole chunk by RunAssessment::id.
    std::map<std::uint64_t, Bytes> assessments_;
};

/// The footer for a file of `offset` bytes: the catalog, the index and the end mark, which gets `flags`.
Bytes encode_footer(const Catalog& catalog, const std::vector<Extent>& index, ByteCount offset,
                    std::uint32_t tag, std::uint32_t flags = 0);
ByteCount footer_size(const Catalog& catalog, std::size_t extents);

/// Calls `visit(head, body, offset)` for each chunk. The chunks are not validated, so they must have been
/// built by this process or its predecessor.
template <class Visit>
void for_each_chunk(ByteView chunks, Visit visit) {
    for (std::size_t offset = 0; offset < chunks.size();) {
        const auto head = load<ChunkHead>(chunks.data() + offset);
        visit(head, chunks.subspan(offset + sizeof head, head.length), offset);
        offset += head.size();
    }
}

}  // namespace weir::recording
