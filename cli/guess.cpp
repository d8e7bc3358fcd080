#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <filesystem>
#include <map>
#include <utility>

#include "cli/flags.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/units.h"
#include "core/options/yaml.h"
#include "core/text.h"
#include "format/guess/proposal.h"
#include "monitoring/report.h"
#include "recording/capture/frame_file.h"
#include "recording/reader.h"

namespace weir::cli {
namespace {

namespace guessing = format::guess;

/// The search starts on a small sample, and takes a larger one only while it has seen few frames.
constexpr std::array sample_sizes = {mib, 8 * mib, 32 * mib};
constexpr std::array<std::size_t, 3> frames_wanted = {400, 3, 0};
/// The port is chosen from this much of the start of a capture.
constexpr ByteCount bytes_for_port = 64 * mib;

/// The file to guess at, and the samples of it.
class GuessInput {
public:
    GuessInput(std::string path, std::optional<std::uint16_t> port)
        : path_(std::move(path)), is_capture_(recording::is_capture(path_)), port_(port) {
        if (port && !is_capture_) {
            throw UsageError(path_ + " is no pcap or pcapng capture, so it has no UDP ports");
        }
        if (is_capture_ && !port) {
            choose_port();
        }
    }

    const std::string& path() const { return path_; }
    bool is_capture() const { return is_capture_; }
    std::optional<std::uint16_t> port() const { return port_; }
    /// Why the capture gave no datagram.
    const std::vector<std::string>& warnings() const { return warnings_; }

    /// Replaces `datagrams` with those in the sample.
    guessing::Sample sample(ByteCount most, std::vector<guessing::SeenFrame>& datagrams) {
        datagrams.clear();
        return is_capture_ ? sample_capture(most, datagrams) : sample_stream(most);
    }

private:
    /// A board sends far more bytes than any other traffic has.
    void choose_port() {
        recording::CaptureReader reader(path_);
        std::map<std::uint16_t, ByteCount> bytes;
        for (ByteCount total = 0; total < bytes_for_port;) {
            const std::optional<format::UdpDatagram> datagram = reader.next();
            if (!datagram) {
                break;
            }
            bytes[datagram->port] += datagram->payload.size();
            total += datagram->payload.size() + 64;
        }
        if (!bytes.empty()) {
            port_ =
                std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
        }
    }

    guessing::Sample sample_stream(ByteCount most) const {
        recording::InputFile file(path_);
        const ByteCount stated = file.gzipped() ? 0 : std::filesystem::file_size(path_);
        std::vector<std::byte> bytes(stated == 0 ? most : std::min(most, stated));
        const std::size_t size = file.read(bytes);
        return {ByteView(bytes).first(size), size < most ? size : stated};
    }

    guessing::Sample sample_capture(ByteCount most, std::vector<guessing::SeenFrame>& datagrams) {
        recording::CaptureReader reader(path_, port_);
        std::vector<std::byte> bytes;
        std::vector<IpAddress> senders;
        while (bytes.size() < most) {
            const std::optional<format::UdpDatagram> datagram = reader.next();
            if (!datagram) {
                warnings_ = reader.warnings(!datagrams.empty());
                break;
            }
            if (datagram->cut || datagram->payload.empty()) {
                continue;
            }
            const auto sender =
                static_cast<std::size_t>(std::ranges::find(senders, datagram->sender) - senders.begin());
            if (sender == senders.size() && sender < max_sources) {
                senders.push_back(datagram->sender);
            }
            datagrams.push_back(
                {nullptr, datagram->payload.size(), datagram->arrival, static_cast<std::uint32_t>(sender)});
            bytes.insert(bytes.end(), datagram->payload.begin(), datagram->payload.end());
        }
        guessing::Sample sample(bytes, reader.ended() ? bytes.size() : 0);
        const std::byte* at = sample.data();
        for (guessing::SeenFrame& datagram : datagrams) {
            datagram.at = std::exchange(at, at + datagram.size);
        }
        return sample;
    }

    std::string path_;
    bool is_capture_;
    std::optional<std::uint16_t> port_;
    std::vector<std::string> warnings_;
};

/// Why the sample is not worth a search, or empty.
std::string_view plain_content(ByteView bytes) {
    if (std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0) {
        return "all its bytes are the same";
    }
    const auto is_text = [](unsigned char c) { return c >= ' ' || c == '\n' || c == '\r' || c == '\t'; };
    // The sample may end inside a character.
    std::string_view text = bytes_text(bytes);
    text = text.substr(0, text.find_last_of(" \n,") + 1);
    return 2 * text.size() > bytes.size() && std::ranges::all_of(text, is_text) && is_utf8(text)
               ? "it is text"
               : "";
}

/// Sets `why_not` if it finds nothing.
std::optional<guessing::Proposal> propose(GuessInput& input, bool with_presets, std::string& why_not) {
    std::optional<guessing::Proposal> proposal;
    std::vector<guessing::SeenFrame> datagrams;
    for (std::size_t round = 0; round < sample_sizes.size(); ++round) {
        const guessing::Sample sample = input.sample(sample_sizes.at(round), datagrams);
        if (sample.size() == 0) {
            why_not = !input.is_capture() ? "it is empty"
                      : input.port() ? fmt::format("it has no whole datagram to UDP port {}", *input.port())
                                     : "it has no UDP datagram";
            break;
        }
        why_not = input.is_capture() ? "" : plain_content(sample.bytes());
        if (why_not.empty()) {
            if (auto preset = with_presets ? guessing::match_preset(sample, datagrams) : std::nullopt) {
                return preset;
            }
            why_not = "it shows no magic, length, counter or clock that recurs";
            proposal = guessing::infer_format(sample, datagrams);
        }
        if (sample.is_whole() || (proposal && proposal->frames >= frames_wanted.at(round))) {
            break;
        }
    }
    return proposal;
}

/// A proposal, and what the real framer and tracker make of the whole file with it.
struct CheckedGuess {
    CheckedGuess(const GuessInput& input, std::vector<guessing::Finding> proposed)
        : findings(std::move(proposed)),
          format(format::Format::parse(parse_yaml(guessing::to_yaml(findings), "the proposal"))),
          census(recording::take_census(input.path(), format, input.port())) {
        for (NamedSource& source : census.sources) {
            source.device = census.is_capture ? "capture" : "stream";
            missing += source.counts.missing;
            disorder += source.counts.repeated + source.counts.resets;
            has_sequence = has_sequence || (source.counts.flags & SourceCounts::has_sequence) != 0;
        }
    }

    /// The share of the file that fits no frame. A dump may be cut at both ends, which does not count.
    double unframed() const {
        if (census.frames == 0) {
            return 1;
        }
        const ByteCount skipped =
            census.skipped_bytes - std::min(census.skipped_bytes, 3 * census.bytes / census.frames);
        return std::max(guessing::share(skipped, skipped + census.bytes),
                        guessing::share(census.malformed, census.malformed + census.frames));
    }

    bool counts_badly() const {
        return guessing::share(disorder, census.frames) > 0.005 || missing > census.frames ||
               census.sources.size() > 1 + census.frames / 2;
    }

    /// Lengths with no magic can be followed through any bytes, so then the counter must bear them out.
    bool is_borne_out() const {
        const bool has_anchor =
            census.is_capture || findings.front().key == "preset" || format.description().has("magic");
        return has_anchor || !counts_badly();
    }

    bool is_refuted() const { return unframed() > 0.5 || (!is_borne_out() && unframed() > 0.01); }

    /// Lowers the certainty of all that the rest of the file contradicts.
    void temper() {
        for (guessing::Finding& finding : findings) {
            const bool is_of_counter = finding.key == "sequence" || finding.key == "source";
            if (finding.certainty &&
                (unframed() > 0.03 || !is_borne_out() || (is_of_counter && counts_badly()))) {
                finding.certainty = finding.key == "preset"
                                        ? std::min(*finding.certainty, guessing::Certainty::likely)
                                        : guessing::Certainty::unsure;
                finding.reason += " The check of the whole file casts doubt on it.";
            }
        }
    }

    std::vector<guessing::Finding> findings;
    format::Format format;
    recording::FileCensus census;
    std::uint64_t missing = 0;
    std::uint64_t disorder = 0;
    bool has_sequence = false;
};

CheckedGuess check_proposal(const GuessInput& input, const guessing::Proposal& proposal) {
    CheckedGuess checked(input, proposal.findings);
    // Each check reads the whole file, so another is made only for a fault that it may mend.
    const auto check_too = [&](const std::vector<guessing::Finding>& findings) {
        const bool is_new =
            !findings.empty() && guessing::to_yaml(findings) != guessing::to_yaml(checked.findings);
        return is_new ? std::optional(CheckedGuess(input, findings)) : std::nullopt;
    };
    auto other = checked.unframed() > 0.01 ? check_too(proposal.with_loose_framing) : std::nullopt;
    bool is_better = other && other->unframed() < checked.unframed() - 0.005 && other->is_borne_out();
    if (!is_better && checked.disorder != 0) {
        other = check_too(proposal.with_narrow_counter);
        is_better = other && other->disorder < checked.disorder &&
                    other->missing <= checked.missing + checked.missing / 10 + checked.disorder;
    }
    if (is_better) {
        checked = std::move(*other);
    }
    checked.temper();
    return checked;
}

void print_guess(const GuessInput& input, const CheckedGuess& guess, bool port_was_given) {
    const recording::FileCensus& census = guess.census;
    if (census.is_capture) {
        fmt::print("# This is a guess for the datagrams to UDP port {}.\n", input.port().value_or(0));
        if (census.ports.size() > 1 && !port_was_given) {
            fmt::print(
                "# That port has the most bytes. Give --udp-port with this format too, or to guess at "
                "another.\n# {}\n",
                recording::ports_text(census.ports));
        }
    } else {
        fmt::print("# This is a guess for a raw stream.\n");
    }
    fmt::print("\n{}\n# The check of the whole file with this format:\n", guessing::to_yaml(guess.findings));
    fmt::print("#   frames: {} ({})\n#   {}: {}\n#   sources: {}\n", count_text(census.frames),
               size_text(census.bytes), census.is_capture ? "malformed datagrams" : "skipped bytes",
               count_text(census.is_capture ? census.malformed : census.skipped_bytes),
               count_text(census.sources.size()));
    fmt::print("#   missing: {}\n", guess.has_sequence ? count_text(guess.missing) : "unknown");
    if (guess.disorder != 0) {
        fmt::print("#   repeated frames and resets: {}\n", count_text(guess.disorder));
    }
}

Value guess_json(const GuessInput& input, const CheckedGuess& guess) {
    const recording::FileCensus& census = guess.census;
    Value json;
    json.set("found", true);
    const bool is_preset = guess.findings.front().key == "preset";
    json.set("preset", is_preset ? Value(guess.findings.front().value) : Value());
    json.set("format", guess.format.description());
    json.set("yaml", guessing::to_yaml(guess.findings));
    Value& findings = json.set("findings", Value::map());
    for (const guessing::Finding& finding : guess.findings) {
        Value& entry = findings.set(finding.key, Value::map());
        entry.set("value", finding.value.empty() ? Value() : Value(finding.value));
        entry.set("certainty", finding.certainty ? Value(to_text(*finding.certainty)) : Value());
        entry.set("reason", finding.reason);
    }
    json.set("udp_port", input.port() ? Value(*input.port()) : Value());
    Value& ports = json.set("udp_ports", Value::map());
    for (const auto& [port, datagrams] : census.ports) {
        ports.set(std::to_string(port), datagrams);
    }
    json.set("frames", census.frames);
    json.set("bytes", census.bytes);
    json.set("malformed", census.malformed);
    json.set("skipped_bytes", census.skipped_bytes);
    json.set("missing", guess.has_sequence ? Value(guess.missing) : Value());
    json.set("sources", monitoring::sources_report(census.sources));
    json.set("warnings", list_of(census.warnings));
    return json;
}

int guess_format(const Arguments& arguments) {
    const std::string path = arguments.get("FILE").value_or("");
    std::error_code error;
    const std::filesystem::file_status status = std::filesystem::status(path, error);
    if (error) {
        throw UsageError(fmt::format("cannot open {}: {}", path, error.message()));
    }
    if (!is_regular_file(status)) {
        throw UsageError(path + " is not a regular file; give one capture or raw dump");
    }
    if (recording::is_recording(path)) {
        throw UsageError(path +
                         " is a recording, and has its format; to guess at its bytes, first export them with "
                         "'weir export --to raw'");
    }
    GuessInput input(path, udp_port_of(arguments));
    std::string why_not;
    std::optional<CheckedGuess> guess;
    if (const auto proposal = propose(input, !arguments.has("--no-presets"), why_not)) {
        guess = check_proposal(input, *proposal);
        if (guess->is_refuted()) {
            guess.reset();
            why_not = "what looks like frames at its start does not go on through it";
        }
    }
    for (const std::string& warning : guess ? guess->census.warnings : input.warnings()) {
        log_warning("{}", warning);
    }
    if (!guess) {
        if (arguments.has("--json")) {
            Value json;
            json.set("found", false);
            json.set("reason", why_not);
            fmt::print("{}\n", to_json(json, 2));
        }
        throw Error(fmt::format("found no format in {}{}: {}", path,
                                input.port() ? fmt::format(" on UDP port {}", *input.port()) : "", why_not));
    }
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(guess_json(input, *guess), 2));
    } else {
        print_guess(input, *guess, arguments.has("--udp-port"));
    }
    return 0;
}

}  // namespace

Command guess_command() {
    return {
        .name = "guess",
        .summary = "Propose a format for an unknown board's capture or raw dump",
        .parameters = {{.names = "FILE", .help = "A pcap or pcapng capture, or a raw dump", .required = true},
                       {"--udp-port", "Take a capture's datagrams to this port (the one with the most bytes)",
                        "PORT"},
                       {"--no-presets", "Try no preset, and describe only what the data shows"},
                       {"--json", "Print JSON"}},
        .run = guess_format,
        .footer =
            "Examples:\n"
            "  weir guess board.pcap > board.yaml\n"
            "  weir inspect board.pcap --format board.yaml"};
}

}  // namespace weir::cli
