// The recording reader, and the notes in a recording.

#include "core/checksums.h"
#include "core/error.h"
#include "recording/census.h"
#include "recording/chunk_buffer.h"
#include "recording/codec.h"
#include "recording/contexts.h"
#include "recording/layout.h"
#include "recording/sent_cursor.h"
#include "target.h"

namespace weir::fuzz {
namespace {

using namespace transport;
using namespace format;
using namespace recording;

/// Bits of a chunk's `flags`, with which an input keeps some of its damage.
constexpr std::uint32_t keep_checksums = 1;
constexpr std::uint32_t keep_extent = 2;

/// Makes the lengths and checksums right, or no mutation would get past them. A chunk ends at the next magic.
std::string resealed(std::string file) {
    const ByteSpan bytes = std::as_writable_bytes(std::span(file));
    const std::string_view magic(chunk_magic.data(), chunk_magic.size());
    std::size_t end = file.size();
    while (end >= sizeof(ChunkHead)) {
        const std::size_t at = file.rfind(magic, end - sizeof(ChunkHead));
        if (at == std::string::npos) {
            break;
        }
        auto head = load<ChunkHead>(&bytes[at]);
        const ByteView rest = bytes.subspan(at + sizeof head);
        const bool mend = (head.flags & keep_extent) == 0;
        head.last = mend && head.kind == ChunkKind::end ? at : head.last;
        const std::size_t length = mend ? end - at - sizeof head : head.length;
        if ((head.flags & keep_checksums) == 0) {
            store(&bytes[at], sealed(head, rest.first(std::min(length, rest.size()))));
        }
        end = at;
    }
    if (end >= sizeof(FileHead)) {
        auto head = load<FileHead>(bytes.data());
        head.length = static_cast<std::uint32_t>(end - sizeof head);
        head.body_crc = crc32c(bytes.subspan(sizeof head, head.length));
        head.head_crc = crc32c(bytes_of(head).first(offsetof(FileHead, head_crc)));
        store(bytes.data(), head);
    }
    return file;
}

/// A few bytes of table can stand for thousands of empty frames, which would only slow the search.
constexpr std::size_t most_frames = 512;

/// Returns whether it reached the stream's end.
bool check_frames(const Recording& recording, std::size_t stream) {
    FrameCursor cursor = recording.frames(stream);
    std::vector<std::uint64_t> numbers;
    for (auto frames = cursor.next(3); !frames.empty(); frames = cursor.next(3)) {
        for (const RecordedFrame& frame : frames) {
            require(numbers.empty() || frame.number > numbers.back(), "frames come by rising number");
            require(frame.bytes.size() <= recording.streams()[stream].longest, "no frame passes 'longest'");
            touch(frame.bytes);
            numbers.push_back(frame.number);
        }
        if (numbers.size() > most_frames) {
            return false;
        }
    }
    if (!numbers.empty()) {
        const std::uint64_t from = numbers[numbers.size() / 2];
        FrameCursor later = recording.frames(stream, from);
        const auto frames = later.next(1);
        require(frames.size() == 1 && frames[0].number == from, "a cursor starts where it is told to");
    }
    return true;
}

void check_sent(const Recording& recording, std::size_t stream) {
    SentCursor cursor(recording, stream, {});
    for (auto pieces = cursor.next(); !pieces.empty(); pieces = cursor.next()) {
        for (const SentCursor::Sent& sent : pieces) {
            touch(sent.bytes);
        }
    }
}

void check_contexts(const Recording& recording, std::size_t stream) {
    ContextCursor cursor(recording, stream, Format());
    while (const std::optional<Context> context = cursor.next()) {
        touch(context->header);
    }
}

/// Returns whether the file is whole and sound.
bool read_all(const std::string& content) {
    const MemoryFile file(content);
    try {
        const Recording recording({file.path()});
        require(is_recording(file.path()), "what opens is a recording");
        for (std::size_t stream = 0; stream < recording.streams().size(); ++stream) {
            if (!check_frames(recording, stream)) {
                return false;
            }
            check_sent(recording, stream);
            check_contexts(recording, stream);
        }
        // A census costs many times all the rest, so only some inputs get one.
        if (crc32c(text_bytes(content)) % 8 == 0) {
            take_census(recording);
        } else {
            recording.survey();
        }
        for (const Damage& damage : recording.damage()) {
            require(damage.offset + damage.size <= content.size(), "damage lies in its file");
        }
        require(judge(recording).quality == Quality::failed || recording.faults().empty(),
                "a fault is a failure");
        return recording.faults().empty();
    } catch (const Error&) {
        return false;
    }
}

void run_recording(std::string_view input) {
    read_all(resealed(std::string(input)));
}

std::string encoded(const Note& note) {
    std::vector<SourceState> sources;
    for (const SourceCounts& counts : note.sources) {
        sources.push_back({counts});
    }
    Bytes bytes(note_size(note.gaps.size(), sources.size(), note.foreign));
    encode_note(bytes, note.totals, note.gaps, sources, note.in_datagrams, note.foreign);
    return std::string(bytes_text(bytes));
}

void run_note(std::string_view input) {
    const std::optional<Note> note = decode_note(isolated(input));
    require(!note || encoded(*note) == input, "a note is written as it was read");
}

Seeds note_seeds() {
    return {encoded({{.frames = 12, .bytes = 48, .ended = 1}, {{2, 5, 1, 0, 0}}, {{.frames = 12}}}),
            encoded({})};
}

void add_compressed(ChunkBuffer& buffer, const StreamInfo& stream, Codec codec) {
    const Bytes zeros(256);
    Handle handle{.first = 12, .bytes = 256, .count = 4, .length = 64, .stride = 64};
    BatchCompressor compressor(codec, 1, zeros.size());
    Bytes packed(compressor.load(Batch(stream, 0, zeros, handle)));
    handle.bytes = static_cast<std::uint32_t>(compressor.compress(packed));
    handle.stride = static_cast<std::uint32_t>(codec);
    handle.kind = HandleKind::packed;
    buffer.add(Batch(stream, 0, packed, handle));
}

/// Two streams whose chunks overlap, a chunk of each codec, a note and a footer; and the same without the
/// footer.
Seeds recording_seeds() {
    constexpr std::uint32_t tag = 7;
    const std::string format =
        R"({"byte_order":"big","header":1,"length":4,"sequence":{"offset":0,"size":1}})";
    const std::string pool = note_seeds()[0];
    ChunkBuffer buffer(tag, page_size);
    for (const StreamInfo& stream : {StreamInfo{1, "n", "a", format}, StreamInfo{2, "n", "b", "null"}}) {
        buffer.add_stream(stream);
        for (const std::uint64_t first : {4, 0, 2, 8}) {
            const Handle frames{.first = first, .bytes = 16, .count = 4, .length = 4, .stride = 4};
            buffer.add_frames(Batch(stream, 0, text_bytes(pool), frames), 0, frames.count);
            if (first == 0) {
                buffer.seal();
            }
        }
        add_compressed(buffer, stream, stream.id == 1 ? Codec::lz4 : Codec::zstd);
        if (stream.id == 1) {
            const Handle note{.bytes = static_cast<std::uint32_t>(pool.size()), .kind = HandleKind::note};
            buffer.add_note(Batch(stream, 0, text_bytes(pool), note));
            const std::string pieces =
                raw(std::uint64_t{0}, UnframedHead{.length = 3, .kind = UnframedKind::malformed}) + "odd" +
                raw(UnframedHead{.frame = 2, .length = 8, .kind = UnframedKind::borders},
                    DatagramBorders{2, 2},
                    UnframedHead{.frame = 6,
                                 .length = 9,
                                 .kind = UnframedKind::padding,
                                 .flags = UnframedHead::uniform},
                    '.');
            const Handle unframed{.first = 1,
                                  .bytes = static_cast<std::uint32_t>(pieces.size()),
                                  .length = 1,
                                  .kind = HandleKind::note};
            buffer.add_note(Batch(stream, 0, text_bytes(pieces), unframed));
        }
    }
    // Not encode_header(), whose time would make each run differ.
    const std::string header = raw(FileHead{.run = 1, .tag = tag}) + R"({"node":"n","device":"disk"})";
    Catalog catalog;
    std::vector<recording::Extent> index;
    for_each_chunk(buffer.seal(), [&](const ChunkHead& head, ByteView body, std::size_t offset) {
        catalog.learn(head, body);
        if (head.is_indexed()) {
            index_chunk(index, head, header.size() + offset);
        }
    });
    const std::string open = header + std::string(bytes_text(buffer.seal()));
    const std::string whole = open + std::string(bytes_text(encode_footer(catalog, index, open.size(), tag)));
    require(read_all(resealed(whole)), "resealing gives a sound recording");
    return {whole, open};
}

}  // namespace

const Target note_target = {"note", run_note, note_seeds};
const Target recording_target = {"recording", run_recording, recording_seeds, 400};

}  // namespace weir::fuzz
