// Format descriptions, and the framer and the tracker that they drive.

#include <utility>

#include "core/error.h"
#include "core/options/yaml.h"
#include "format/decode/decoder.h"
#include "format/framer.h"
#include "format/layout.h"
#include "format/presets.h"
#include "format/source_tracker.h"
#include "target.h"

namespace weir::fuzz {
namespace {

using namespace format;

using Length = Format::Length;

/// How a stream reaches the framer.
struct Feeding {
    std::uint16_t spare_length = 4096;
    std::uint8_t spare_room = 2;
    std::uint8_t ends_a_transfer = 0;
    std::array<std::uint8_t, 4> cuts = {0, 6, 40, 200};
};

struct Found {
    /// Each frame's offset in the stream, and its length.
    std::vector<std::pair<std::size_t, std::size_t>> frames;
    std::size_t skipped = 0;
    std::size_t too_large = 0;
};

/// Feeds a framer as a readout does.
class Feeder {
public:
    Feeder(const Format& format, std::size_t longest, std::string_view stream, std::size_t room)
        : format_(format), longest_(longest), framer_(format, longest), stream_(stream), spans_(room) {}

    void feed_until(std::size_t end, Ending ending) {
        Framer::Scan scan;
        do {
            const auto data = isolated(stream_.substr(start_, end - start_));
            scan = framer_.scan(data, ending, spans_);
            require(scan.consumed <= data.size() && scan.frames <= spans_.size(), "a scan stays in bounds");
            require(scan.consumed != 0 || scan.has_header || data.size() <= longest_,
                    "a full buffer makes progress");
            collect(data, scan);
        } while (scan.frames == spans_.size() || scan.has_header);
        require(ending != Ending::closed || (start_ == end && framer_.state() == 0),
                "the end leaves nothing");
    }

    void restart() {
        const std::uint64_t state = framer_.state();
        const Framer earlier = std::exchange(framer_, Framer(format_, longest_));
        framer_.resume_header(earlier.header().bytes());
        framer_.resume(state);
    }

    Found found;

private:
    void collect(ByteView data, const Framer::Scan& scan) {
        std::size_t end = 0;
        std::size_t bytes = scan.header + scan.skipped + scan.too_large_bytes;
        for (const FrameSpan span : std::span(spans_).first(scan.frames)) {
            require(span.offset >= end, "frames do not overlap");
            end = std::size_t{span.offset} + span.length;
            bytes += span.length;
            require(end <= scan.consumed, "a frame lies in what was consumed");
            require(span.length >= format_.header() && span.length <= std::min(longest_, format_.longest()),
                    "a frame's length is within the limits");
            // The steps of a layout may look past the end of their frame.
            require(format_.length() == Length::layout ||
                        framer_.is_frame(data.subspan(span.offset, span.length)),
                    "what is found is a frame");
            found.frames.emplace_back(start_ + span.offset, span.length);
        }
        require(format_.layout().stride ? bytes <= scan.consumed : bytes == scan.consumed,
                "each byte is in a frame, skipped, too large, or padding");
        found.skipped += scan.skipped;
        found.too_large += scan.too_large;
        start_ += scan.consumed;
    }

    const Format& format_;
    std::size_t longest_;
    Framer framer_;
    std::string_view stream_;
    std::vector<FrameSpan> spans_;
    std::size_t start_ = 0;
};

void check_tracker(const Format& format, std::string_view stream, const Found& found) {
    // A successor gets the memory of the prints too.
    static std::vector<FramePrint> prints(SourceTracker::all_prints);
    SourceTracker tracker(format, prints);
    std::size_t number = 0;
    for (const auto& [offset, length] : found.frames) {
        const auto frame = isolated(stream.substr(offset, length));
        tracker.count(frame, number, number);
        if (++number == found.frames.size() / 2) {
            tracker.update();
            SourceTracker successor(format, prints);
            successor.restore(tracker.states());
            require(tracker.sources().size() == successor.sources().size(), "a restart keeps the sources");
            for (std::size_t i = 0; i < tracker.sources().size(); ++i) {
                require(raw(tracker.sources()[i].counts) == raw(successor.sources()[i].counts),
                        "a restart changes no count");
            }
            tracker = std::move(successor);
        }
    }
    tracker.finish();
    for (const SourceState& source : tracker.sources()) {
        const SourceCounts& counts = source.counts;
        require(counts.missing_for_good == counts.missing, "at the end, what is missing is so for good");
        require(counts.repeated + counts.reordered + counts.resets < 2 * counts.frames, "no count runs away");
        number -= counts.frames;
    }
    require(number == 0, "each frame counts for one source");
}

void check_framing(const Format& format, const Feeding& feeding, std::string_view stream) {
    const std::size_t longest = format.layout().shortest + feeding.spare_length;
    const Ending last = feeding.ends_a_transfer % 2 == 0 ? Ending::open : Ending::transfer;
    Feeder whole(format, longest, stream, stream.size() + 1);
    Feeder cut(format, longest, stream, feeding.spare_room + 1);
    for (std::size_t end = 0, turn = 0; end < stream.size(); ++turn) {
        cut.feed_until(end, Ending::open);
        end += feeding.cuts[turn % feeding.cuts.size()] + 1;
        if (turn % 3 == 0) {
            cut.restart();
        }
    }
    for (Feeder* feeder : {&whole, &cut}) {
        feeder->feed_until(stream.size(), last);
        feeder->feed_until(stream.size(), Ending::closed);
    }
    if (format.length() != Length::any) {
        require(whole.found.frames == cut.found.frames, "the frames do not depend on the cuts");
        require(whole.found.skipped == cut.found.skipped && whole.found.too_large == cut.found.too_large,
                "the counts do not depend on the cuts");
    }
    check_tracker(format, stream, whole.found);

    const Framer framer(format, longest);
    const auto datagram = isolated(stream);
    std::vector<FrameSpan> spans;
    const bool good = framer.split(datagram, spans);
    require(good != spans.empty(), "a datagram has frames or is malformed");
    for (const FrameSpan span : spans) {
        require(std::size_t{span.offset} + span.length <= datagram.size(), "a frame lies in its datagram");
        require(format.length() == Length::layout ||
                    framer.is_frame(ByteView(datagram).subspan(span.offset, span.length)),
                "a datagram holds frames");
    }
}

void satisfy(const Probe& probe, std::string& frame, std::size_t base = 0) {
    for (std::size_t i = 0, at = base + probe.word.offset(); i < 8 && at < frame.size(); ++i, ++at) {
        frame[at] = static_cast<char>((frame[at] & ~(probe.mask >> (8 * i))) | probe.value >> (8 * i));
    }
}

void satisfy(const Field& field, std::uint64_t value, std::string& frame) {
    satisfy(field.equals(value & field.largest()), frame);
}

void satisfy(const LengthRule& extent, std::string& frame) {
    if (extent.field) {
        satisfy(*extent.field, (frame.size() - extent.add) / extent.unit, frame);
    }
}

/// Short frames with a gap, a late one and a repeat among them. They fit most formats, but need not.
std::string sample_stream(const Layout& layout) {
    const std::size_t size =
        layout.length_kind == Length::fixed ? layout.length.of(0) : round_up(layout.header + 8, 8);
    std::string frame(std::min<std::size_t>(size, 2048), '\0');
    for (const Probe& probe : layout.probes) {
        satisfy(probe, frame);
    }
    for (const Choice& choice : layout.choices) {
        satisfy(choice.field, choice.large.empty() ? std::countr_zero(choice.small) : choice.large[0], frame);
    }
    satisfy(layout.length, frame);
    satisfy(layout.stride.value_or(LengthRule()), frame);
    for (const Probe& probe : layout.trailer.probes) {
        satisfy(probe, frame, frame.size() - std::min(frame.size(), layout.trailer.bytes.size()));
    }
    std::string stream;
    for (const std::uint64_t count : {0, 1, 4, 3, 3, 5}) {
        if (layout.sequence) {
            satisfy(layout.sequence->counter.fine, count * layout.sequence->step, frame);
        }
        stream += frame;
    }
    return stream;
}

std::optional<Format> try_parse(std::string_view text) {
    try {
        return Format::parse(parse_yaml(text, "input"));
    } catch (const UsageError& error) {
        require(std::string_view(error.what()).starts_with("input"), "a refusal names its place");
        return {};
    }
}

/// The presets with their fixed frames made short, and the rules that no preset uses.
Seeds descriptions() {
    Seeds all = {"{preset: sls, length: 56, stride: 64}",
                 "{preset: sim, length: transfer, word: 4, trailer: {hex: 0d 0a}, max_length: 1 KiB}",
                 "{preset: tpx3, length: {offset: 6, size: 1, unit: 2, add: -4}, trailer: {text: end}}",
                 R"({preset: tpx3, length: trailer, trailer: {hex: 00 f0 5a, mask: ff f0 ff},
                     stride: {offset: 5, size: 1}})",
                 R"(
                    byte_order: big
                    header: 3
                    word: 2
                    length: trailer
                    trailer: {hex: a0, mask: f0}
                    sequence: {offset: 0, size: 2, step: 3, modulus: 1000}  # wraps early)",
                 R"({preset: sim, source: {a: &a {offset: 8, size: 8}, b: {<<: *a, offset: 24}},
                     match: {offset: 8, size: 2, in: [1, 300]}, time: {offset: 24, size: 8, rate: 2.5 MHz}})"};
    for (const std::string_view name : preset_names()) {
        Value description = preset_description(name);
        const Value& length = description["length"];
        if (length.is_null() || (length.is_scalar() && Format::parse(name).length() == Length::fixed)) {
            description.set("length", std::max<std::uint64_t>(64, description["header"].as_size()));
        }
        all.push_back(to_json(description));
    }
    return all;
}

const std::vector<Format>& formats() {
    static const std::vector<Format> all = [] {
        std::vector<Format> parsed;
        for (const std::string& text : descriptions()) {
            parsed.push_back(Format::parse(parse_yaml(text, "seed")));
        }
        return parsed;
    }();
    return all;
}

void run_description(std::string_view text) {
    const std::optional<Format> format = try_parse(text);
    if (!format) {
        return;
    }
    const std::string json = to_json(format->description());
    // A recording carries it as JSON, and a user may paste that into a YAML file.
    for (const Value& again : {parse_json(json), parse_yaml(json, "description")}) {
        const Format same = Format::parse(again);
        require(to_json(same.description()) == json, "a description reads back as itself");
        require(same.longest() == format->longest() && same.field_names() == format->field_names(),
                "a description reads back with the same meaning");
    }
    check_framing(*format, {}, sample_stream(format->layout()));
}

/// A byte that picks the format, a Feeding, and the stream. Past the list of formats, a description comes
/// first.
void run_framing(std::string_view bytes) {
    Input input(bytes);
    const std::size_t pick = input.byte();
    const auto format = pick < formats().size() ? formats()[pick] : try_parse(input.piece());
    const auto feeding = input.take<Feeding>();
    if (format) {
        check_framing(*format, feeding, input.rest());
    }
}

Seeds framing_seeds() {
    Seeds seeds;
    for (const Format& format : formats()) {
        seeds.push_back(raw(static_cast<std::uint8_t>(seeds.size()), Feeding()) +
                        sample_stream(format.layout()));
    }
    const Format& first = formats().front();
    seeds.push_back('\xff' + piece(to_json(first.description())) + raw(Feeding()) +
                    sample_stream(first.layout()));
    return seeds;
}

}  // namespace

const Target description_target = {"description", run_description, descriptions};
const Target framing_target = {"framing", run_framing, framing_seeds};

}  // namespace weir::fuzz
