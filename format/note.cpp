#include "format/note.h"

#include <algorithm>

#include "format/context.h"

namespace weir::format {
namespace {

/// Followed by the gaps, then the sources, then Note::foreign unless it is 0.
struct NoteHead {
    StreamTotals totals;
    std::uint32_t gaps;
    std::uint32_t sources;
};
static_assert(sizeof(NoteHead) == 72);

/// Encodes Note::in_datagrams in the flags of each stored source.
constexpr std::uint64_t datagram_flag = 0x100;

template <class Row>
const std::byte* read_rows(const std::byte* from, std::size_t count, std::vector<Row>& rows) {
    for (std::size_t i = 0; i < count; ++i, from += sizeof(Row)) {
        rows.push_back(load<Row>(from));
    }
    return from;
}

}  // namespace

ByteCount note_size(std::size_t gaps, std::size_t sources, std::uint64_t foreign) {
    return sizeof(NoteHead) + gaps * sizeof(Gap) + sources * sizeof(SourceCounts) +
           (foreign != 0 ? sizeof foreign : 0);
}

void encode_note(ByteSpan out, const StreamTotals& totals, std::span<const Gap> gaps,
                 std::span<const SourceState> sources, bool in_datagrams, std::uint64_t foreign) {
    std::byte* next = out.data();
    const auto append = [&next](const auto& record) {
        store(next, record);
        next += sizeof record;
    };
    append(NoteHead{totals, static_cast<std::uint32_t>(gaps.size()),
                    static_cast<std::uint32_t>(sources.size())});
    for (const Gap& gap : gaps) {
        append(gap);
    }
    for (const SourceState& source : sources) {
        SourceCounts counts = source.counts;
        counts.flags |= in_datagrams ? datagram_flag : 0;
        append(counts);
    }
    if (foreign != 0) {
        append(foreign);
    }
}

std::optional<Note> decode_note(ByteView bytes) {
    if (bytes.size() < sizeof(NoteHead) || is_context(bytes)) {
        return std::nullopt;
    }
    const auto head = load<NoteHead>(bytes.data());
    Note note{head.totals};
    if (const ByteCount end = note_size(head.gaps, head.sources); bytes.size() == end + sizeof note.foreign) {
        note.foreign = load<std::uint64_t>(bytes.data() + end);
    }
    if (bytes.size() != note_size(head.gaps, head.sources, note.foreign) ||
        note.foreign > note.totals.malformed) {
        return std::nullopt;
    }
    read_rows(read_rows(bytes.data() + sizeof head, head.gaps, note.gaps), head.sources, note.sources);
    const auto has_flag = [](const SourceCounts& counts) { return (counts.flags & datagram_flag) != 0; };
    note.in_datagrams = !note.sources.empty() && std::ranges::all_of(note.sources, has_flag);
    for (SourceCounts& counts : note.sources) {
        counts.flags &= note.in_datagrams ? ~datagram_flag : UINT64_MAX;
    }
    return note;
}

}  // namespace weir::format
