#include <fmt/core.h>

#include <map>
#include <utility>

#include "core/options/units.h"
#include "format/framer.h"
#include "format/guess/proposal.h"
#include "format/layout.h"
#include "format/presets.h"

namespace weir::format::guess {
namespace {

constexpr std::size_t sls_header = 112;

/// In a file of PSI's detectors, the header counts the packets that the mask behind it marks.
bool is_sls_header(const std::byte* at) {
    const auto packets = load<std::uint32_t>(at + 12);
    unsigned marked = 0;
    for (std::size_t offset = 48; packets - 1 < 512 && offset < sls_header; offset += 8) {
        marked += std::popcount(load<std::uint64_t>(at + offset));
    }
    return packets != 0 && marked == packets && load<std::uint64_t>(at) >> 48U == 0 &&
           load<std::uint8_t>(at + 46) < 16 && load<std::uint8_t>(at + 47) < 4;
}

/// The distance to the next header of the same module, or the size of a file that has just one image.
std::optional<std::size_t> sls_length(const Sample& sample) {
    const std::byte* first = sample.data();
    if (sample.size() <= sls_header || !is_sls_header(first)) {
        return std::nullopt;
    }
    for (std::size_t size = sls_header + 2; size + sls_header <= sample.size(); size += 2) {
        const std::uint64_t step = load<std::uint64_t>(first + size) - load<std::uint64_t>(first);
        if (step - 1 < 1000 && std::memcmp(first + size + 32, first + 32, 6) == 0 &&
            std::memcmp(first + size + 46, first + 46, 2) == 0 && is_sls_header(first + size)) {
            return size;
        }
    }
    const auto packets = load<std::uint32_t>(first + 12);
    const bool is_full = load<std::uint64_t>(first + 48) == low_bits(packets);
    const bool is_one =
        sample.is_whole() && is_full && (sample.size() - sls_header) % (std::size_t{64} * packets) == 0;
    return is_one ? std::optional(sample.size()) : std::nullopt;
}

/// Whether the file's header of text names the encoding EVT 2.0.
bool names_evt2(const Sample& sample) {
    const std::string_view text = bytes_text(sample.bytes()).substr(0, 4096);
    const auto has = [&](std::string_view line) { return text.find(line) != std::string_view::npos; };
    return text.starts_with('%') && (has("% evt 2.0") || has("% format EVT2;") || has("% format EVT2\n"));
}

/// A cheap test for the presets that have no magic and must be compiled to be tried.
bool is_worth_compiling(std::string_view name, const Sample& sample) {
    const std::byte* at = sample.data();
    if (name == "compass") {
        return load<std::uint16_t>(at) >> 4U == 0xCAE;
    }
    if (name == "wavedump2") {
        return load<std::uint32_t>(at + 12) - 1 < (1U << 26U) &&
               load<std::uint64_t>(at + 16) - 1 < (1U << 20U);
    }
    if (name == "sis3316" && !bytes_text(sample.bytes()).starts_with("LArI")) {
        const auto blocks = load<std::uint8_t>(at);
        const std::size_t words =
            2 + 7 * (blocks & 1U) + (blocks & 2U) + 3 * ((blocks >> 2U) & 1U) + 2 * ((blocks >> 3U) & 1U);
        return (load<std::uint32_t>(at + 4 * words) >> 28U | 4U) == 0xE;
    }
    return true;
}

/// How a preset fares on the sample.
struct PresetFit {
    std::size_t frames = 0;
    /// The share of the bytes or datagrams that it frames.
    double framed = 0;
    /// The frames that follow another of their source, and those in which its counter or clock goes on.
    std::size_t pairs = 0;
    std::size_t orderly = 0;
};

class PresetTrial {
public:
    explicit PresetTrial(const Format& format)
        : format_(format), framer_(format, std::min(format.longest(), gib) + mib) {}

    PresetFit on_datagrams(Frames datagrams) {
        std::vector<FrameSpan> found;
        std::size_t whole = 0;
        for (const SeenFrame& datagram : datagrams) {
            if (framer_.split({datagram.at, datagram.size}, found)) {
                ++whole;
                follow(datagram.at, found, datagram.sender);
            }
        }
        fit_.framed = share(whole, datagrams.size());
        return fit_;
    }

    PresetFit on_stream(const Sample& sample) {
        std::vector<FrameSpan> found(4096);
        ByteView rest = sample.bytes();
        std::size_t skipped = 0;
        // Foreign data is searched word by word, so the trial starts small and ends once it is hopeless.
        for (std::size_t window = 32 * kib; !rest.empty(); window = std::min(2 * window, sample.size())) {
            const bool is_all = window >= rest.size();
            const Ending ending = is_all && sample.is_whole() ? Ending::closed : Ending::open;
            const std::size_t least = format_.has_stream_header() ? longest_stream_header : 0;
            const Framer::Scan scan =
                framer_.scan(rest.first(std::min(std::max(window, least), rest.size())), ending, found);
            follow(rest.data(), std::span(found).first(scan.frames), 0);
            skipped += scan.skipped;
            rest = rest.subspan(scan.consumed);
            if (format_.layout().magic.empty() && skipped > 16 * kib + (sample.size() - rest.size()) / 4) {
                return {};
            }
            if (is_all && !scan.has_header && scan.frames < found.size()) {
                break;
            }
        }
        // A dump may start and end in mid-frame.
        const std::size_t used = sample.size() - rest.size();
        const std::size_t cut = fit_.frames < 2 ? 0 : std::min(skipped, 2 * (used - skipped) / fit_.frames);
        fit_.framed = share(used - skipped, used - cut);
        return fit_;
    }

private:
    void follow(const std::byte* data, std::span<const FrameSpan> frames, std::uint32_t sender) {
        const std::optional<Sequence>& sequence = format_.layout().sequence;
        const bool counts = sequence && sequence->is_in_every_frame();
        fit_.frames += frames.size();
        if (!counts && format_.time() == nullptr) {
            return;
        }
        for (const FrameSpan frame : frames) {
            const std::byte* at = data + frame.offset;
            std::uint64_t id = sender;
            for (const std::string& name : format_.source_names()) {
                id = id * 0x9E3779B97F4A7C15U + format_.field(name)->read(at);
            }
            const auto now = static_cast<std::uint64_t>(counts ? sequence->counter.read(at)
                                                               : format_.time()->ticks.read(at));
            if (const auto [last, is_new] = last_.try_emplace(id, now); !is_new) {
                const std::uint64_t old = std::exchange(last->second, now);
                const bool is_next =
                    counts ? now - old == sequence->step || (old == sequence->top && now == 0) : now > old;
                ++fit_.pairs;
                fit_.orderly += is_next ? 1 : 0;
            }
        }
    }

    const Format& format_;
    Framer framer_;
    PresetFit fit_;
    std::map<std::uint64_t, std::uint64_t> last_;
};

/// Lengths alone prove little, since some length fits any bytes. So a preset needs its magic, or else its
/// counter or its clock must go on from frame to frame.
std::optional<Certainty> judge_preset(const Format& format, const PresetFit& fit) {
    const std::size_t magic = format.layout().magic.size();
    if (fit.frames == 0 || fit.framed < (magic == 0 ? 0.9 : 0.7)) {
        return std::nullopt;
    }
    if (magic >= 3) {
        return fit.frames >= 2 && fit.framed > 0.9 ? Certainty::sure : Certainty::likely;
    }
    const bool counts = format.has_sequence() && format.layout().sequence->is_in_every_frame();
    const bool is_orderly = 5 * fit.pairs >= 2 * fit.frames && fit.orderly >= (counts ? 2 : 8) &&
                            share(fit.orderly, fit.pairs) >= (counts ? 0.7 : 0.97);
    if (!is_orderly) {
        return std::nullopt;
    }
    const bool has_tests = magic != 0 || format.description().has("match");
    return has_tests && fit.orderly >= 30 ? Certainty::sure : Certainty::likely;
}

/// Nothing if cheap tests rule the preset out. Only a Framer compiles a layout, which takes time.
std::optional<Format> framing_of(std::string_view name, const Sample& sample, bool is_capture) {
    Value description = preset_description(name);
    const Value& length = description["length"];
    const std::string kind = length.is_scalar() ? length.as_text() : "";
    if (length.is_null() || kind == "any" || (kind == "datagram" && !is_capture) ||
        (is_capture && description.has("stream_header") && name != "sis3316") ||
        !is_worth_compiling(name, sample)) {
        return std::nullopt;
    }
    Format format = Format::parse(description);
    const std::string_view magic = bytes_text(format.layout().magic);
    return bytes_text(sample.bytes()).find(magic) == std::string_view::npos ? std::nullopt
                                                                            : std::optional(format);
}

Proposal preset_proposal(std::string_view name, Certainty certainty, std::string reason, std::size_t frames) {
    return {.findings = {{"preset", std::string(name), certainty, std::move(reason)}}, .frames = frames};
}

}  // namespace

std::optional<Proposal> match_preset(const Sample& sample, Frames datagrams) {
    const bool is_capture = !datagrams.empty();
    if (!is_capture && names_evt2(sample)) {
        return preset_proposal("evt2", Certainty::sure, "The file's header names this encoding.", 0);
    }
    if (const auto length = is_capture ? std::nullopt : sls_length(sample)) {
        const std::size_t frames = sample.size() / *length;
        const bool is_one = *length == sample.size();
        const Certainty certainty = is_one ? Certainty::likely : Certainty::sure;
        Proposal proposal =
            preset_proposal("sls", certainty, "The header's count of packets agrees with its mask.", frames);
        proposal.findings.push_back({"length", std::to_string(*length), certainty,
                                     is_one ? "The file has no second header, so it is one frame."
                                            : "The next header comes at this distance."});
        return proposal;
    }
    std::optional<Proposal> best;
    std::pair<Certainty, std::size_t> best_rank;
    for (const std::string_view name : preset_names()) {
        const std::optional<Format> format = framing_of(name, sample, is_capture);
        if (!format) {
            continue;
        }
        PresetTrial trial(*format);
        const PresetFit fit = is_capture ? trial.on_datagrams(datagrams) : trial.on_stream(sample);
        const std::optional<Certainty> certainty = judge_preset(*format, fit);
        if (certainty && (!best || std::pair(*certainty, fit.orderly) > best_rank)) {
            best_rank = {*certainty, fit.orderly};
            const std::string evidence = format->layout().magic.size() >= 3
                                             ? "each has its magic"
                                             : fmt::format("its counter or clock goes on in {} of {} steps",
                                                           count_text(fit.orderly), count_text(fit.pairs));
            best = preset_proposal(
                name, *certainty,
                fmt::format("It finds {} frames in the sample, and {}.", count_text(fit.frames), evidence),
                fit.frames);
        }
    }
    return best;
}

}  // namespace weir::format::guess
