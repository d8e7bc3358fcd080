#include "format/framer.h"

#include <fmt/core.h>

#include "core/error.h"
#include "format/frame_rules.h"

namespace weir::format {
namespace {

using framing::Candidate;
using framing::frames_between_runs;
using framing::Length;
using framing::Rules;

/// Calls `use` with the kind of length as a constant, so that each kind has a loop of its own.
auto with_kind(Length kind, const auto& use) {
    switch (kind) {
        case Length::fixed:
            return use(std::integral_constant<Length, Length::fixed>());
        case Length::field:
            return use(std::integral_constant<Length, Length::field>());
        case Length::trailer:
            return use(std::integral_constant<Length, Length::trailer>());
        case Length::any:
            return use(std::integral_constant<Length, Length::any>());
        default:
            return use(std::integral_constant<Length, Length::transfer>());
    }
}

/// Consumes `size` bytes that are no frame.
void count_passed(std::size_t size, Framer::Slip& slip, Framer::Scan& scan) {
    const std::size_t of_known_length = std::min<std::size_t>(size, slip.too_large_left);
    const std::size_t too_large = slip.unended == Framer::Slip::Unended::too_large ? size : of_known_length;
    slip.too_large_left -= static_cast<std::uint32_t>(of_known_length);
    scan.too_large_bytes += too_large;
    scan.skipped += size - too_large;
    scan.consumed += size;
}

/// Skips bytes up to the next frame.
template <Length kind>
class Search {
public:
    /// `reach` is the most bytes that the caller can show in one piece.
    Search(const Rules& rules, ByteView data, Ending ending, std::size_t reach, Framer::Slip& slip,
           std::size_t& searched)
        : rules_(rules),
          layout_(rules.layout()),
          data_(data),
          ending_(ending),
          reach_(reach),
          slip_(slip),
          searched_(searched) {}

    /// Returns true when a frame starts at `scan.consumed`, and false when it needs more data.
    [[gnu::noinline]] bool run(Framer::Scan& scan) {
        while (scan.consumed < data_.size()) {
            const ByteView rest = data_.subspan(scan.consumed);
            if (slip_.unended != Unended::no) {
                if (!pass_unended(rest, scan)) {
                    return false;
                }
                continue;
            }
            if (slip_.too_large_left != 0 && !can_resync()) {
                pass(std::min<std::size_t>(rest.size(), slip_.too_large_left), scan);
                continue;
            }
            const Candidate candidate = examine(rest);
            if (candidate.kind == Candidate::undecided) {
                return false;
            }
            if (candidate.kind == Candidate::frame) {
                slip_ = {};
                return true;
            }
            pass(leave(candidate, rest, scan), scan);
        }
        return false;
    }

private:
    using Unended = Framer::Slip::Unended;

    /// Whether the format can tell the start of a frame from other bytes.
    bool can_resync() const {
        return !layout_.probes.empty() || !layout_.choices.empty() ||
               (kind != Length::trailer && kind != Length::transfer && !layout_.trailer.bytes.empty());
    }

    /// Off a word boundary, or inside an oversized frame, payload may look like a header. There a frame
    /// counts only if another valid header follows it.
    Candidate examine(ByteView rest) const {
        Candidate candidate =
            rules_.examine<kind>(rest.data(), rest.size(), ending_ == Ending::transfer, searched_);
        if ((slip_.phase == 0 && slip_.too_large_left == 0) || rest.size() < layout_.shortest) {
            return candidate;
        }
        const std::size_t both = candidate.stride + layout_.shortest;
        if (candidate.kind == Candidate::frame && both <= reach_) {
            candidate.kind = both > rest.size()                                    ? Candidate::undecided
                             : rules_.header_holds(rest.data() + candidate.stride) ? Candidate::frame
                                                                                   : Candidate::no_frame;
        }
        const bool may_hold = candidate.kind == Candidate::frame ||
                              (candidate.kind == Candidate::undecided && ending_ != Ending::closed);
        return may_hold ? candidate : Candidate{Candidate::no_frame};
    }

    /// Records what was found instead of a frame, and returns how many bytes to skip.
    std::size_t leave(const Candidate& candidate, ByteView rest, Framer::Scan& scan) {
        if (candidate.kind == Candidate::too_large) {
            ++scan.too_large;
            slip_.too_large_left = static_cast<std::uint32_t>(candidate.stride);
            return layout_.word;
        }
        const bool too_large = rules_.limit() < layout_.longest;
        const bool trailer_fits =
            round_up(layout_.header + layout_.trailer.bytes.size(), layout_.word) <= rules_.limit();
        if (candidate.kind == Candidate::endless && (too_large || !can_resync()) && trailer_fits) {
            // The tail of this frame must not be mistaken for a frame.
            scan.too_large += too_large ? 1 : 0;
            slip_.unended = too_large ? Unended::too_large : Unended::skipped;
            return kind == Length::trailer ? before_next_trailer(rules_.limit()) : rest.size();
        }
        return rules_.next_candidate(rest.data(), rest.size(),
                                     kind != Length::transfer && kind != Length::any);
    }

    /// How many of `size` bytes, in which no trailer ends, can be skipped without missing a trailer's start.
    std::size_t before_next_trailer(std::size_t size) const {
        return rules_.whole_words(size) + layout_.word - round_up(layout_.trailer.bytes.size(), layout_.word);
    }

    /// Returns false when it needs more data.
    bool pass_unended(ByteView rest, Framer::Scan& scan) {
        if constexpr (kind == Length::trailer) {
            if (rules_.whole_words(rest.size()) < layout_.trailer.bytes.size()) {
                return false;
            }
            searched_ = 0;
            const std::size_t end = rules_.find_trailer(rest.data(), rest.size(), 0, searched_);
            pass(end != 0 ? end : before_next_trailer(rest.size()), scan);
            slip_.unended = end != 0 ? Unended::no : slip_.unended;
        } else {
            pass(rest.size(), scan);
        }
        return true;
    }

    void pass(std::size_t size, Framer::Scan& scan) {
        count_passed(size, slip_, scan);
        const std::size_t shift = kind == Length::transfer ? 0 : size % layout_.word;
        slip_.phase = static_cast<std::uint32_t>((slip_.phase + shift) % layout_.word);
        // Trailers end on words, so a search at another alignment says nothing.
        searched_ = shift != 0 ? 0 : searched_ - std::min(searched_, size);
    }

    const Rules& rules_;
    const Layout& layout_;
    ByteView data_;
    Ending ending_;
    std::size_t reach_;
    Framer::Slip& slip_;
    std::size_t& searched_;
};

/// Takes consecutive frames from `start` on. `consumed` exceeds the data's size if padding is still to come.
template <Length kind>
Framer::Scan scan_from(const Rules rules, ByteView data, std::size_t start, bool bounded,
                       std::span<FrameSpan> found, std::size_t& searched) {
    std::size_t next_run = 1;
    Framer::Scan scan{.consumed = start};
    while (scan.consumed < data.size() && scan.frames < found.size()) {
        const Candidate candidate =
            rules.examine<kind>(data.data() + scan.consumed, data.size() - scan.consumed, bounded, searched);
        if (candidate.kind != Candidate::frame) [[unlikely]] {
            break;
        }
        found[scan.frames++] = {static_cast<std::uint32_t>(scan.consumed),
                                static_cast<std::uint32_t>(candidate.length)};
        scan.consumed += candidate.stride;
        if constexpr (kind == Length::trailer) {
            searched = 0;
        } else if constexpr (kind == Length::fixed || kind == Length::field) {
            if (scan.frames == next_run && scan.consumed < data.size()) {
                rules.take_run(data, candidate, found, scan);
                next_run = scan.frames + (rules.is_plain() ? 1 : frames_between_runs);
            }
        }
    }
    return scan;
}

// The bits of Framer::state(). No length in a format is over 2^30.
constexpr unsigned phase_shift = 31;
constexpr unsigned unended_shift = 61;
constexpr unsigned too_large_shift = 63;

}  // namespace

Framer::Framer(const Format& format, std::size_t longest)
    : format_(format), reach_(longest), limit_(std::min<ByteCount>(longest, format.longest())) {
    if (longest < format.layout().shortest) {
        throw UsageError(fmt::format("there is room for frames of {} bytes, but the format's shortest has {}",
                                     longest, format.layout().shortest));
    }
}

Framer::Scan Framer::scan(ByteView data, Ending ending, std::span<FrameSpan> found) {
    if (data.size() > UINT32_MAX) {
        // A FrameSpan has only 32 bits for its offset.
        return scan(data.first(UINT32_MAX), Ending::open, found);
    }
    const Layout& layout = format_.layout();
    const Rules rules(layout, limit_);
    Scan result{.consumed = padding_};
    with_kind(layout.length_kind, [&](auto kind) {
        Search<kind()> search(rules, data, ending, reach_, slip_, searched_);
        while (result.frames < found.size() && search.run(result)) {
            const Scan run = scan_from<kind()>(rules, data, result.consumed, ending == Ending::transfer,
                                               found.subspan(result.frames), searched_);
            result.frames += run.frames;
            result.consumed = run.consumed;
        }
    });
    padding_ = result.consumed - std::min(result.consumed, data.size());
    result.consumed -= padding_;

    const bool ends_with_transfer =
        layout.length_kind == Length::transfer || layout.length_kind == Length::datagram;
    const bool nothing_follows =
        ending == Ending::closed || (ending == Ending::transfer && ends_with_transfer);
    if (nothing_follows && (result.frames < found.size() || result.consumed == data.size())) {
        count_passed(data.size() - result.consumed, slip_, result);
        resume(0);
    }
    return result;
}

bool Framer::split(ByteView datagram, std::vector<FrameSpan>& found) const {
    found.clear();
    const Rules rules(format_.layout(), limit_);
    return with_kind(format_.layout().length_kind, [&](auto kind) {
        for (std::size_t offset = 0; offset < datagram.size();) {
            std::size_t searched = 0;
            const Candidate candidate =
                rules.examine<kind()>(datagram.data() + offset, datagram.size() - offset, true, searched);
            if (candidate.kind != Candidate::frame) {
                found.clear();
                break;
            }
            found.push_back(
                {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(candidate.length)});
            offset += candidate.stride;
        }
        return !found.empty();
    });
}

std::size_t Framer::count_whole(ByteView memory, std::span<const FrameSpan> datagrams) const {
    const Rules rules(format_.layout(), limit_);
    return with_kind(format_.layout().length_kind, [&](auto kind) {
        const bool all_alike = kind() == Length::fixed && !format_.layout().stride;
        std::size_t count = 0;
        for (const FrameSpan& datagram : datagrams) {
            if (all_alike && count != 0 && datagram.length == datagrams.front().length &&
                rules.is_alike(memory.data() + datagram.offset, datagram.length)) {
                ++count;
                continue;
            }
            std::size_t searched = 0;
            const Candidate candidate =
                rules.examine<kind()>(memory.data() + datagram.offset, datagram.length, true, searched);
            if (candidate.kind != Candidate::frame || candidate.length != datagram.length) {
                break;
            }
            ++count;
        }
        return count;
    });
}

bool Framer::is_frame(ByteView frame) const {
    const Rules rules(format_.layout(), limit_);
    return with_kind(format_.layout().length_kind, [&](auto kind) {
        std::size_t searched = 0;
        const Candidate candidate = rules.examine<kind()>(frame.data(), frame.size(), true, searched);
        return candidate.kind == Candidate::frame && candidate.length == frame.size();
    });
}

std::size_t Framer::padding_after(ByteView frame) const {
    const std::optional<LengthRule>& stride = format_.layout().stride;
    return stride ? stride->read(frame.data()) - frame.size() : 0;
}

std::uint64_t Framer::state() const {
    // Padding follows a frame, so it is never due inside one that is too large.
    return padding_ | slip_.too_large_left | std::uint64_t{slip_.phase} << phase_shift |
           static_cast<std::uint64_t>(slip_.unended) << unended_shift |
           std::uint64_t{slip_.too_large_left != 0 ? 1U : 0U} << too_large_shift;
}

void Framer::resume(std::uint64_t state) {
    const auto bits = [state](unsigned from, unsigned to) {
        return static_cast<std::uint32_t>(state >> from & ((std::uint64_t{1} << (to - from)) - 1));
    };
    const bool too_large = state >> too_large_shift != 0;
    padding_ = too_large ? 0 : bits(0, phase_shift);
    slip_ = {.phase = bits(phase_shift, unended_shift),
             .too_large_left = too_large ? bits(0, phase_shift) : 0,
             .unended = static_cast<Slip::Unended>(bits(unended_shift, too_large_shift))};
    searched_ = 0;
}

}  // namespace weir::format
