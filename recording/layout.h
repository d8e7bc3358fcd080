#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/options/value.h"
#include "transport/link/batch.h"

// The stored layout of a recording: see docs/reference/recording-format.md.

namespace weir::recording {

/// What a file's header says of where it came from.
struct RecordingOrigin {
    std::string node;
    std::string device;
    std::uint64_t run = 0;
    Value configuration;
};

/// The header fields that identify the other files of a recorder's series.
struct SeriesPlace {
    /// The part number of the recorder's previous file, if there is one.
    std::optional<std::uint32_t> previous;
    /// The node's other recorders that begin their run in this file's directory.
    std::vector<std::string> beside;
};

using Bytes = std::vector<std::byte>;

inline constexpr std::array<char, 8> recording_magic = {'\x89', 'W', 'E', 'I', 'R', '\r', '\n', '\x1a'};
inline constexpr std::array<char, 4> chunk_magic = {'W', 'C', 'H', 'K'};
inline constexpr std::uint32_t recording_version = 1;

/// The start of a file. `length` bytes of JSON follow.
struct FileHead {
    std::array<char, 8> magic = recording_magic;
    std::uint32_t version = recording_version;
    std::uint32_t length = 0;
    std::uint64_t run = 0;
    WallTime created = 0;
    std::uint32_t part = 0;
    /// A random value that each chunk repeats. When searching past damage, a reader can thus ignore chunks of
    /// another recording, which may lie inside a frame or in stale disk blocks.
    std::uint32_t tag = 0;
    std::uint32_t body_crc = 0;
    std::uint32_t head_crc = 0;
};
static_assert(sizeof(FileHead) == 48 && offsetof(FileHead, run) == 16 && offsetof(FileHead, head_crc) == 44);

enum class ChunkKind : std::uint16_t {
    frames = 1,
    stream = 2,
    note = 3,
    index = 4,
    end = 5,
    padding = 6,
    assessment = 7,
    unframed = 8,
    unframed_index = 10,
    context = 11,
    context_index = 12
};

/// The start of a chunk. `length` bytes of body follow.
struct ChunkHead {
    /// In the `flags` of an end mark: the recorder wrote no later file in this run.
    static constexpr std::uint32_t last_file = 1;

    std::array<char, 4> magic = chunk_magic;
    ChunkKind kind = ChunkKind::padding;
    /// How the body is encoded. 0 is plain.
    std::uint16_t codec = 0;
    std::uint32_t tag = 0;
    std::uint32_t length = 0;
    std::uint64_t stream = 0;
    /// The meaning of `first` and `last` depends on `kind`:
    /// - frames: the lowest and the highest frame number;
    /// - note: its serial, and 0;
    /// - context: its frame, and 1 more than its note's serial, or 0 at the start of a file;
    /// - end: the offset of the footer, and of this chunk;
    /// - assessment: `first` is its serial, and `stream` is its id.
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::uint32_t frames = 0;
    std::uint32_t longest = 0;
    /// The size of the frame table, which ends the body.
    std::uint32_t table = 0;
    std::uint32_t flags = 0;
    std::uint32_t body_crc = 0;
    std::uint32_t head_crc = 0;

    ByteCount size() const { return sizeof(ChunkHead) + ByteCount{length}; }
    /// Whether it holds what a board sent.
    bool has_data() const { return kind == ChunkKind::frames || kind == ChunkKind::unframed; }
    bool is_indexed() const { return has_data() || kind == ChunkKind::context; }
};
static_assert(sizeof(ChunkHead) == 64 && offsetof(ChunkHead, stream) == 16 &&
              offsetof(ChunkHead, frames) == 40 && offsetof(ChunkHead, head_crc) == 60);

/// One row of the index: a byte range of the file with frame chunks of one stream, possibly among others.
struct Extent {
    /// The value of `longest` for an extent of unframed chunks, whose `first` and `last` are serials.
    static constexpr std::uint64_t unframed = UINT64_MAX;
    /// The same for an extent of contexts, whose `first` and `last` are the numbers of their frames.
    static constexpr std::uint64_t contexts = UINT64_MAX - 1;

    std::uint64_t stream;
    ByteCount begin;
    ByteCount end;
    /// The lowest frame number in it, and the highest.
    std::uint64_t first;
    std::uint64_t last;
    std::uint64_t longest;

    /// The kind of its chunks.
    ChunkKind kind() const {
        return longest == unframed   ? ChunkKind::unframed
               : longest == contexts ? ChunkKind::context
                                     : ChunkKind::frames;
    }
};
static_assert(sizeof(Extent) == 48);

/// One row of a frame table: frames with consecutive numbers, one length and one arrival time.
struct FrameRun {
    std::uint64_t first = 0;
    std::uint32_t count = 0;
    std::uint32_t length = 0;
    WallTime arrival = 0;
    /// Where its frames start in the body. It is not stored.
    std::size_t offset = 0;

    std::uint64_t end() const { return first + count; }
};

/// The most bytes that encode_run() writes.
inline constexpr std::size_t longest_run_code = 30;

/// Encodes `run` relative to the row `before`, and returns its size. For the first row, pass FrameRun{}.
std::size_t encode_run(std::byte* out, const FrameRun& run, const FrameRun& before);

/// Replaces `runs` with a frame chunk's table. Returns false if the table does not agree with the chunk.
bool decode_runs(const ChunkHead& head, ByteView body, std::vector<FrameRun>& runs);

/// Returns `head` with the length and checksums for `body` filled in.
ChunkHead sealed(ChunkHead head, ByteView body);
/// Whether the magic and the head's own checksum are right.
bool is_sound(const ChunkHead& head);
bool is_sound(const FileHead& head);

void append_chunk(Bytes& out, const ChunkHead& head, ByteView body);

std::uint32_t random_tag();
Bytes encode_header(const RecordingOrigin& origin, std::uint32_t part, std::uint32_t tag,
                    const std::optional<SeriesPlace>& place = std::nullopt);

/// What a stream chunk says.
struct StreamDescription {
    transport::StreamInfo info;
    /// When the recorder first met the stream, or 0 if that is not known.
    WallTime seen = 0;
};

/// The body of a stream chunk.
std::string encode_stream(const StreamDescription& stream);
std::optional<StreamDescription> decode_stream(std::uint64_t id, ByteView body);

/// Adds the indexed chunk at `offset` to a file's index. Extents widen as the file grows: a stream has 64 in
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
