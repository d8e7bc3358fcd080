#include <algorithm>

#include "benchmarks.h"
#include "contest.h"
#include "core/error.h"
#include "core/options/units.h"
#include "drivers/sim/generator.h"
#include "format/source_tracker.h"

namespace weir::bench {
namespace {

using namespace format;
using namespace drivers;
using namespace cli;

using sim::SimHeader;

constexpr std::size_t sources = 4;
/// The counter has 8 bits, so the same buffer can come again and again.
constexpr std::size_t period = 256;
constexpr std::string_view description = R"({"byte_order": "little", "header": 32,
    "magic": {"offset": 0, "text": "WEIR"},
    "length": {"offset": 4, "size": 4}, "source": {"source": {"offset": 8, "size": 4}},
    "sequence": {"offset": 16, "size": 1}})";

using Found = std::array<FrameSpan, 512>;

std::vector<std::byte> make_frames(ByteCount size) {
    const std::size_t frames =
        period * sources * std::max<ByteCount>(1, sim::burst_bytes / (period * sources * size));
    std::vector<std::byte> data(frames * size);
    for (std::size_t index = 0; index < frames; ++index) {
        store(&data[index * size], SimHeader{.length = static_cast<std::uint32_t>(size),
                                             .source = static_cast<std::uint32_t>(index % sources),
                                             .sequence = index / sources});
    }
    return data;
}

/// Millions of frames a second. `scan` takes some frames from the front, and returns their bytes.
template <class Scan>
double time_scans(ByteView data, ByteCount size, Duration duration, Scan scan) {
    const Instant start = now();
    ByteCount bytes = 0;
    for (; now() - start < duration; bytes += data.size()) {
        for (ByteView rest = data; !rest.empty();) {
            rest = rest.subspan(scan(rest));
        }
    }
    return static_cast<double>(bytes) / static_cast<double>(size) / to_seconds(now() - start) / 1e6;
}

double from_description(ByteView data, ByteCount size, Duration duration) {
    const Format format = Format::parse(parse_json(description));
    Framer framer(format, 8 * mib);
    SourceTracker tracker(format);
    Found found;
    const double rate = time_scans(data, size, duration, [&](ByteView rest) {
        const Framer::Scan scan = framer.scan(rest, Ending::open, found);
        tracker.count(rest, std::span(found).first(scan.frames), 0, 0);
        tracker.forget_changes();
        return scan.consumed;
    });
    tracker.finish();
    const auto is_clean = [](const SourceState& source) {
        return source.counts.missing + source.counts.resets == 0;
    };
    if (tracker.sources().size() != sources || !std::ranges::all_of(tracker.sources(), is_clean)) {
        throw Error("the description has not found the frames");
    }
    return rate;
}

/// What one would write for this format alone: it checks the magic and the length, notes where each frame
/// lies, and keeps each source's frames, bytes and gaps.
class HandWritten {
public:
    [[gnu::noinline]] std::size_t scan(ByteView data) {
        std::size_t offset = 0;
        for (std::size_t count = 0; count < found_.size() && offset + sizeof(SimHeader) <= data.size();
             ++count) {
            const auto header = load<SimHeader>(data.data() + offset);
            if (std::bit_cast<std::uint32_t>(header.magic) !=
                    std::bit_cast<std::uint32_t>(SimHeader().magic) ||
                header.length < sizeof header || header.length > data.size() - offset ||
                header.source >= max_sources) {
                throw Error("the hand-written loop has lost its frames");
            }
            Source& source = sources_[header.source];
            const auto sequence = static_cast<std::uint8_t>(header.sequence);
            if (sequence != source.expected) [[unlikely]] {
                missing += static_cast<std::uint8_t>(sequence - source.expected);
            }
            source.expected = sequence + 1;
            ++source.frames;
            source.bytes += header.length;
            found_[count] = {static_cast<std::uint32_t>(offset), header.length};
            offset += header.length;
        }
        return offset;
    }

    std::uint64_t missing = 0;

private:
    struct Source {
        std::uint64_t frames = 0;
        std::uint64_t bytes = 0;
        std::uint8_t expected = 0;
    };

    std::array<Source, max_sources> sources_{};
    Found found_{};
};

double by_hand(ByteView data, ByteCount size, Duration duration) {
    const auto loop = std::make_unique<HandWritten>();
    const double rate = time_scans(data, size, duration, [&loop](ByteView rest) { return loop->scan(rest); });
    if (loop->missing != 0) {
        throw Error("the hand-written loop has found gaps");
    }
    return rate;
}

int run(const Arguments& arguments) {
    const Rounds rounds(arguments, "64");
    Results results(rounds);
    for (const ByteCount size : rounds.sizes) {
        const std::vector<std::byte> data = make_frames(size);
        results.hold(size_text(size), "M frames/s",
                     {{"weir", [&] { return from_description(data, size, rounds.duration); }},
                      {"by hand", [&] { return by_hand(data, size, rounds.duration); }}});
    }
    return results.print(arguments);
}

}  // namespace

Command framing_command() {
    return {
        .name = "framing",
        .summary = "Framing and sequence checks from a description, beside a loop written for that format",
        .parameters = Rounds::parameters({{"--sizes", "Bytes a frame (64)", "LIST"}}),
        .run = run};
}

}  // namespace weir::bench
