#include "format/guess/proposal.h"

#include <fmt/core.h>

#include <set>
#include <utility>

#include "core/options/units.h"
#include "format/framer.h"
#include "format/guess/structure.h"

namespace weir::format::guess {
namespace {

/// Fewer frames than this make nothing sure.
constexpr std::size_t frames_to_be_sure = 30;

std::string_view order_text(ByteOrder order) {
    return order == ByteOrder::big ? "big" : "little";
}

std::string hertz_text(double rate) {
    const int power = rate >= 1e9 ? 9 : rate >= 1e6 ? 6 : rate >= 1e3 ? 3 : 0;
    return fmt::format("{:.6g} {}Hz", rate / std::pow(10, power),
                       power == 9   ? "G"
                       : power == 6 ? "M"
                       : power == 3 ? "k"
                                    : "");
}

/// Puts a structure into the words of a format description.
class Wording {
public:
    Wording(const Sample& sample, Structure found, bool is_capture)
        : sample_(sample), found_(std::move(found)), is_capture_(is_capture) {}

    std::vector<Finding> findings() && {
        add_order();
        add_lead();
        const std::size_t header_place = findings_.size();
        add("header", "", std::nullopt,
            "The header reaches at least to the end of the last field that was found.");
        add_magic();
        add_length();
        add_source();
        add_sequence();
        add_time();
        findings_[header_place].value = std::to_string(header_);
        return std::move(findings_);
    }

private:
    void add(std::string key, std::string value, std::optional<Certainty> certainty, std::string reason) {
        findings_.push_back({std::move(key), std::move(value), certainty, std::move(reason)});
    }

    Certainty by_frames(bool is_clear) const {
        const std::size_t frames = found_.frames.size();
        return is_clear && frames >= frames_to_be_sure        ? Certainty::sure
               : frames >= (is_clear ? 4 : frames_to_be_sure) ? Certainty::likely
                                                              : Certainty::unsure;
    }

    /// A step of more than 1 may also be that of a clock, or of frames that were passed over.
    bool counts_clearly() const {
        const auto& counter = found_.counter;
        return counter && counter->step == 1 && counter->field.shift % (counter->hits < 24 ? 8 : 4) == 0 &&
               share(counter->hits, counter->pairs) >= 0.85 && counter->hits >= 2 * counter->sources &&
               !is_framed_weakly();
    }

    /// A field that seldom changes may give lengths that stay near the true frames by luck.
    bool is_framed_weakly() const {
        return !is_capture_ && found_.has_length_field() && found_.magic.empty() && distinct_sizes() < 6;
    }

    std::size_t distinct_sizes() const {
        std::set<std::size_t> sizes;
        for (const SeenFrame& frame : found_.frames) {
            sizes.insert(frame.size);
        }
        return sizes.size();
    }

    std::string field_text(const Bits& field) {
        header_ = std::max(header_, field.end());
        std::string text = fmt::format("offset: {}, size: {}", field.begin(), field.size());
        if (!field.is_whole_bytes()) {
            text += fmt::format(", bits: {}..{}", field.shift, field.shift + field.width - 1);
        }
        return field.size() > 1 && field.order != order_
                   ? fmt::format("{}, byte_order: {}", text, order_text(field.order))
                   : text;
    }

    void add_order() {
        std::vector<std::pair<std::string_view, Bits>> fields;
        if (found_.counter) {
            fields.emplace_back("counter", found_.counter->field);
        }
        if (found_.has_length_field()) {
            fields.emplace_back("length", *found_.length->field);
        }
        if (found_.clock) {
            fields.emplace_back("clock", found_.clock->field);
        }
        const auto proof = std::ranges::find_if(
            fields, [&](const auto& one) { return shows_order(found_.frames, one.second); });
        const auto hint = std::ranges::find_if(fields, [](const auto& one) { return one.second.size() > 1; });
        order_ = proof != fields.end()  ? proof->second.order
                 : hint != fields.end() ? hint->second.order
                                        : order_;
        if (proof == fields.end()) {
            add("byte_order", std::string(order_text(order_)), Certainty::unsure,
                "No field changes in more than one byte.");
        } else {
            add("byte_order", std::string(order_text(order_)), by_frames(proof->first != "clock"),
                fmt::format("The {} carries from one byte into the next in this order.", proof->first));
        }
        // Zeros on the wrong side of a byte are no reason for a second byte order.
        if (found_.counter && found_.counter->field.order != order_ &&
            !shows_order(found_.frames, found_.counter->field)) {
            found_.counter->field = found_.counter->proven;
        }
        if (Bits* field = found_.has_length_field() ? &*found_.length->field : nullptr;
            field != nullptr && field->order != order_ &&
            static_cast<Offset>(found_.longest) < found_.length->add + 256 * found_.length->unit &&
            field->shift == 0) {
            field->width = std::min(field->width, 8U);
        }
    }

    void add_lead() {
        if (found_.lead == 0) {
            return;
        }
        const ByteView lead = sample_.bytes().first(found_.lead);
        const bool holds_magic = !found_.magic.empty() &&
                                 bytes_text(lead).find(bytes_text(found_.magic)) != std::string_view::npos;
        const bool is_long = found_.lead > found_.longest;
        const bool is_header = is_long ? !holds_magic : lead.size() >= 6 && is_plain_text(lead.first(6));
        // The framer finds the first magic by itself, and then reads other dumps of the board too.
        const bool needs_skip = is_header || found_.magic.empty() || (holds_magic && !is_long);
        const std::string skip = needs_skip && found_.lead <= longest_stream_header
                                     ? fmt::format("[{{skip: {}}}]", found_.lead)
                                     : "";
        const std::string_view cause = is_header ? "They look like a file header."
                                       : is_long
                                           ? "They are a file header, or damaged frames."
                                           : "They are the end of a frame that was cut, or a file header.";
        add("stream_header", skip, is_header ? Certainty::likely : Certainty::unsure,
            fmt::format(
                "{} bytes come before the first frame. {} {}", count_text(found_.lead), cause,
                skip.empty() ? "They count as skipped." : "Remove this key for data that lacks them."));
    }

    void add_magic() {
        const ByteView magic = found_.magic;
        if (magic.empty()) {
            add("magic", "", std::nullopt,
                is_capture_ ? "None found." : "None found, so frames cannot be found again after damage.");
            return;
        }
        const Offset end = found_.magic_offset + std::ssize(magic);
        header_ = std::max(header_, end);
        std::string hex;
        for (const std::byte byte : magic) {
            hex += fmt::format("{}{:02X}", hex.empty() ? "" : " ", std::to_integer<unsigned>(byte));
        }
        const bool is_text = magic.size() >= 3 && is_plain_text(magic);
        const auto tops = [&](const Bits& field) {
            return field.order == ByteOrder::big ? field.begin() == end : field.end() == found_.magic_offset;
        };
        const bool may_be_top =
            (found_.clock && tops(found_.clock->field)) ||
            (found_.counter && !found_.counter->has_wrapped && tops(found_.counter->field));
        const bool is_clear =
            is_text || (found_.magic_offset == 0 && magic.size() == 2 && !may_be_top &&
                        !(found_.stated_length && found_.stated_length->field->begin() < end));
        add("magic",
            fmt::format("{{offset: {}, {}: \"{}\"}}", found_.magic_offset, is_text ? "text" : "hex",
                        is_text ? bytes_text(magic) : hex),
            by_frames(is_clear),
            fmt::format("These bytes do not change in {} frames.{}", count_text(found_.frames.size()),
                        is_clear ? "" : " Some may be an id, a setting or the top of a number."));
    }

    void add_length() {
        const std::string sizes = found_.shortest == found_.longest
                                      ? count_text(found_.shortest)
                                      : count_text(found_.shortest) + " to " + count_text(found_.longest);
        const std::string_view doubt =
            found_.is_aligned ? "" : " The file is cut, so a frame may start some bytes earlier.";
        if (!found_.length) {
            add("length", "datagram", by_frames(counts_clearly()),
                fmt::format("Each datagram, of {} bytes, is one frame.", sizes));
        } else if (const GuessedLength& length = *found_.length; length.field) {
            const std::size_t distinct = distinct_sizes();
            add("length",
                fmt::format("{{{}{}{}}}", field_text(*length.field),
                            length.unit == 1 ? "" : fmt::format(", unit: {}", length.unit),
                            length.add == 0 ? "" : fmt::format(", add: {}", length.add)),
                by_frames(is_capture_ ? distinct >= 3
                                      : distinct >= 6 && (counts_clearly() || found_.magic.size() >= 2)),
                fmt::format("This field gives {} different lengths, of {} bytes.{}", count_text(distinct),
                            sizes, doubt));
        } else {
            const auto& stated = found_.stated_length;
            add("length", std::to_string(length.add), by_frames(counts_clearly()),
                fmt::format("The header recurs at this distance in {} frames.{}{}",
                            count_text(found_.frames.size()),
                            stated ? fmt::format(" The field at offset {} may state it, with a unit of {}.",
                                                 stated->field->begin(), stated->unit)
                                   : "",
                            doubt));
        }
    }

    void add_source() {
        if (!found_.counter) {
            return;
        }
        const GuessedCounter& counter = *found_.counter;
        std::string fields;
        for (const Bits& field : counter.source) {
            fields += fmt::format("{}: {{{}}}", fields.empty() ? "id" : ", id2", field_text(field));
        }
        if (!fields.empty()) {
            add("source", "{" + fields + "}", by_frames(counts_clearly() && counter.source.size() == 1),
                fmt::format("Each of {} values has a counter of its own. The whole id may be wider.",
                            counter.sources));
        } else {
            add("source", "", std::nullopt,
                counter.is_by_sender ? "None is needed: each IP address has a counter of its own."
                                     : "None found: all frames share one counter.");
        }
    }

    void add_sequence() {
        if (!found_.counter) {
            add("sequence", "", std::nullopt, "None found, so lost frames cannot be counted.");
            return;
        }
        const GuessedCounter& counter = *found_.counter;
        const std::string wrap =
            counter.modulus != 0  ? fmt::format("It wraps at {}.", count_text(counter.modulus))
            : counter.has_wrapped ? fmt::format("It wraps after {} bits.", counter.field.width)
                                  : "It does not wrap in the sample, so its width is a guess.";
        add("sequence",
            fmt::format("{{{}{}{}}}", field_text(counter.field),
                        counter.step == 1 ? "" : fmt::format(", step: {}", counter.step),
                        counter.modulus == 0 ? "" : fmt::format(", modulus: {}", counter.modulus)),
            by_frames(counts_clearly()),
            fmt::format("It rises by {} in {} of {} steps. {}", count_text(counter.step),
                        count_text(counter.hits), count_text(counter.pairs), wrap));
    }

    void add_time() {
        if (!found_.clock) {
            add("time", "", std::nullopt, "None found.");
            return;
        }
        const GuessedClock& clock = *found_.clock;
        const Offset header = header_;
        const std::string field = field_text(clock.field);
        if (clock.measured == 0) {
            header_ = header;
            add("time", fmt::format("{{{}, rate: RATE}}", field), Certainty::unsure,
                fmt::format("This field rises as a clock does, but {}. To use it, give the rate, and a "
                            "header of at least {}.",
                            is_capture_ ? "the arrival times do not show its rate"
                                        : "a raw file does not show its rate",
                            clock.field.end()));
            findings_.back().is_incomplete = true;
            return;
        }
        add("time", fmt::format("{{{}, rate: {}}}", field, hertz_text(clock.rate)),
            clock.is_round ? by_frames(true) : std::min(Certainty::likely, by_frames(false)),
            fmt::format("It follows the arrival times, at {}. Its upper bytes are a guess.",
                        hertz_text(clock.measured)));
    }

    const Sample& sample_;
    Structure found_;
    bool is_capture_;
    ByteOrder order_ = ByteOrder::little;
    Offset header_ = 1;
    std::vector<Finding> findings_;
};

}  // namespace

std::string_view to_text(Certainty certainty) {
    return certainty == Certainty::sure ? "sure" : certainty == Certainty::likely ? "likely" : "unsure";
}

std::string to_yaml(std::span<const Finding> findings) {
    std::string text;
    for (const Finding& finding : findings) {
        if (finding.value.empty()) {
            text += fmt::format("# {}: {}\n", finding.key, finding.reason);
        } else {
            const std::string label =
                finding.certainty ? fmt::format("({}) ", to_text(*finding.certainty)) : "";
            text += fmt::format("# {}{}\n{}{}: {}\n", label, finding.reason,
                                finding.is_incomplete ? "# " : "", finding.key, finding.value);
        }
    }
    return text;
}

std::optional<Proposal> infer_format(const Sample& sample, Frames datagrams) {
    std::optional<Structure> found = find_structure(sample, datagrams);
    if (!found) {
        return std::nullopt;
    }
    Proposal proposal{.findings = Wording(sample, *found, !datagrams.empty()).findings(),
                      .frames = found->frames.size()};
    if (found->counter) {
        found->counter->field = found->counter->proven;
    }
    proposal.with_narrow_counter = Wording(sample, *found, !datagrams.empty()).findings();
    // The first two bytes of a magic at the very start are seldom anything else.
    found->magic = found->magic_offset == 0 && found->magic.size() > 2 ? found->magic.first(2) : ByteView();
    if (found->stated_length) {
        found->length = std::exchange(found->stated_length, std::nullopt);
        found->magic = found->length->field->begin() < 2 ? ByteView() : found->magic;
    }
    proposal.with_loose_framing = Wording(sample, *found, !datagrams.empty()).findings();
    return proposal;
}

}  // namespace weir::format::guess
