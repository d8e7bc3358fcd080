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

// The steps of a layout may loop over many bytes before they fail. So that garbage takes only linear time, a
// search may spend `free_rounds`, and `rounds_a_skipped_byte` for each byte that it skips. Beyond that it
// skips unseen.
constexpr std::uint32_t free_rounds = 1U << 22U;
constexpr std::uint32_t rounds_a_skipped_byte = 32;
constexpr std::uint32_t most_debt = 1U << 30U;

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
        case Length::layout:
            return use(std::integral_constant<Length, Length::layout>());
        default:
            return use(std::integral_constant<Length, Length::transfer>());
    }
}

/// Whether this ending tells where a frame of this kind ends.
bool is_bounded(Length kind, Ending ending) {
    return ending == (kind == Length::layout ? Ending::closed : Ending::transfer);
}

/// Whether a magic or a `match` tells a frame's header from other bytes.
bool has_marks(const Layout& layout) {
    return !layout.probes.empty() || !layout.choices.empty();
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
    Search(const Rules& rules, ByteView data, Ending ending, Framer::Slip& slip, std::size_t& searched)
        : rules_(rules),
          layout_(rules.layout()),
          data_(data),
          ending_(ending),
          slip_(slip),
          searched_(searched) {}

    /// Returns true when a frame starts at `scan.consumed`, and false when it needs more data.
    [[gnu::noinline]] bool run(Framer::Scan& scan) {
        while (scan.consumed < data_.size()) {
            const ByteView rest = data_.subspan(scan.consumed);
            if (kind != Length::layout && slip_.unended != Unended::no) {
                if (!pass_unended(rest, scan)) {
                    return false;
                }
                continue;
            }
            if (kind == Length::layout && slip_.debt > free_rounds) {
                const std::size_t owed = (slip_.debt - free_rounds - 1) / rounds_a_skipped_byte + 1;
                const std::size_t size =
                    std::min(round_up(owed, layout_.word), rules_.whole_words(rest.size()));
                if (size == 0) {
                    return false;
                }
                pass(size, scan);
                continue;
            }
            if (slip_.too_large_left != 0 && !can_resync()) {
                pass(std::min<std::size_t>(rest.size(), slip_.too_large_left), scan);
                continue;
            }
            const Candidate candidate = kind == Length::layout ? examine_layout(rest) : examine(rest);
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
        return has_marks(layout_) ||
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
        if (candidate.kind == Candidate::frame && both <= rules_.reach()) {
            candidate.kind = both > rest.size()                                    ? Candidate::undecided
                             : rules_.header_holds(rest.data() + candidate.stride) ? Candidate::frame
                                                                                   : Candidate::no_frame;
        }
        const bool may_hold = candidate.kind == Candidate::frame ||
                              (candidate.kind == Candidate::undecided && ending_ != Ending::closed);
        return may_hold ? candidate : Candidate{Candidate::no_frame};
    }

    /// The steps of a layout may check little, so unless a magic or a `match` vouches for a frame that
    /// follows skipped bytes, it counts only if another frame or the end of the stream follows it.
    Candidate examine_layout(ByteView rest) const {
        const bool is_closed = ending_ == Ending::closed;
        const Candidate first = rules_.examine<kind>(rest.data(), rest.size(), is_closed, searched_);
        Candidate none{.kind = Candidate::no_frame, .rounds = first.rounds};
        if (first.kind == Candidate::undecided && is_closed && rest.size() >= layout_.shortest) {
            // The frame is cut short, or else its length is damaged and good frames follow.
            return none;
        }
        const bool is_trusted = slip_.unended == Unended::no ||
                                (has_marks(layout_) && slip_.phase == 0 && slip_.unended == Unended::skipped);
        if (first.kind != Candidate::frame || is_trusted) {
            return first;
        }
        const bool is_all = rest.size() < rules_.reach();
        const ByteView after = rest.first(std::min(rest.size(), rules_.reach())).subspan(first.stride);
        const Candidate second =
            rules_.examine<kind>(after.data(), after.size(), is_closed && is_all, searched_);
        none.rounds += second.rounds;
        if (second.kind != Candidate::undecided) {
            return second.kind == Candidate::frame ? first : none;
        }
        if (is_all && !is_closed) {
            return second;
        }
        const bool is_last = is_all && after.size() < layout_.shortest;
        const bool has_no_room = !is_all && 2 * first.stride > rules_.reach();
        return is_last || has_no_room || has_marks(layout_) ? first : none;
    }

    /// Records what was found instead of a frame, and returns how many bytes to skip.
    std::size_t leave(const Candidate& candidate, ByteView rest, Framer::Scan& scan) {
        if (candidate.kind == Candidate::too_large) {
            ++scan.too_large;
            slip_.too_large_left = static_cast<std::uint32_t>(candidate.stride);
            return layout_.word;
        }
        const bool too_large = rules_.limit() < layout_.longest;
        if constexpr (kind == Length::layout) {
            // The end of a frame that is too large is not known, so it is taken to reach up to the next
            // frame.
            if (candidate.kind == Candidate::endless && too_large &&
                (slip_.unended == Unended::no || !layout_.magic.empty())) {
                ++scan.too_large;
                slip_.unended = Unended::too_large;
            } else if (slip_.unended == Unended::no) {
                slip_.unended = Unended::skipped;
            }
            slip_.debt =
                static_cast<std::uint32_t>(std::min<std::uint64_t>(slip_.debt + candidate.rounds, most_debt));
            return slip_.debt > free_rounds ? 0 : rules_.next_candidate(rest.data(), rest.size(), true);
        }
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
        if constexpr (kind == Length::layout) {
            slip_.debt -=
                static_cast<std::uint32_t>(std::min<std::uint64_t>(slip_.debt, size * rounds_a_skipped_byte));
        }
        const std::size_t shift = kind == Length::transfer ? 0 : size % layout_.word;
        slip_.phase = static_cast<std::uint32_t>((slip_.phase + shift) % layout_.word);
        // Trailers end on words, so a search at another alignment says nothing.
        searched_ = shift != 0 ? 0 : searched_ - std::min(searched_, size);
    }

    const Rules& rules_;
    const Layout& layout_;
    ByteView data_;
    Ending ending_;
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
/// A format with a stream header has shorter words, so these two bits of the phase are free.
constexpr unsigned opening_shift = 59;
constexpr unsigned unended_shift = 61;
constexpr unsigned too_large_shift = 63;

}  // namespace

Framer::Framer(const Format& format, std::size_t longest)
    : format_(format),
      header_(std::make_unique<StreamHeader>(format)),
      has_stream_header_(format.has_stream_header()),
      reach_(longest),
      limit_(std::min<ByteCount>(longest, format.longest())) {
    if (longest < format.layout().shortest) {
        throw UsageError(fmt::format("there is room for frames of {} bytes, but the format's shortest has {}",
                                     longest, format.layout().shortest));
    }
}

Framer::Framer(Framer&&) noexcept = default;
Framer& Framer::operator=(Framer&&) noexcept = default;
Framer::~Framer() = default;

bool Framer::open_stream(ByteView data, Ending ending, Scan& scan) {
    if (opening_ == Opening::due && !data.empty()) {
        const std::size_t window = std::min<std::size_t>(reach_, longest_stream_header);
        const bool is_all = data.size() < window;
        const Extent extent =
            header_->read(is_all ? data : data.first(window), is_all && ending == Ending::closed);
        if (extent.kind == Extent::found) {
            opening_ = Opening::passed;
            header_flaw_ = {};
            scan = {.consumed = extent.length, .has_header = true, .header = extent.length};
            return false;
        }
        if (extent.kind == Extent::mismatch) {
            header_flaw_ = extent.cause;
        } else if (!is_all) {
            header_flaw_ =
                window < longest_stream_header ? "it is longer than the buffer" : "it is longer than 192 KiB";
        } else if (ending == Ending::closed) {
            header_flaw_ = "the stream ends inside it";
        } else {
            return false;
        }
        opening_ = has_marks(format_.layout()) ? Opening::passed : Opening::refused;
    }
    if (opening_ == Opening::refused) {
        scan = {.consumed = data.size(), .skipped = data.size()};
        opening_ = ending == Ending::closed ? Opening::due : opening_;
    }
    return opening_ == Opening::passed;
}

Framer::Scan Framer::scan(ByteView data, Ending ending, std::span<FrameSpan> found) {
    if (data.size() > UINT32_MAX) {
        // A FrameSpan has only 32 bits for its offset.
        return scan(data.first(UINT32_MAX), Ending::open, found);
    }
    const Layout& layout = format_.layout();
    const Rules rules(layout, *header_, limit_, reach_);
    Scan result{.consumed = padding_};
    if (has_stream_header_ && !open_stream(data, ending, result)) {
        return result;
    }
    with_kind(layout.length_kind, [&](auto kind) {
        Search<kind()> search(rules, data, ending, slip_, searched_);
        while (result.frames < found.size() && search.run(result)) {
            const Scan run = scan_from<kind()>(rules, data, result.consumed, is_bounded(kind(), ending),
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
        ending == Ending::closed ? resume(0) : resume_at_frame();
    }
    return result;
}

bool Framer::split(ByteView datagram, std::vector<FrameSpan>& found) const {
    found.clear();
    const Rules rules(format_.layout(), *header_, limit_, reach_);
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
    const Rules rules(format_.layout(), *header_, limit_, reach_);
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
    const Rules rules(format_.layout(), *header_, limit_, reach_);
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

void Framer::resume_at_frame() {
    resume(0);
    opening_ = has_stream_header_ ? Opening::passed : Opening::due;
}

bool Framer::resume_header(ByteView bytes) {
    return header_->read(bytes, true).kind == Extent::found;
}

bool Framer::is_between_frames() const {
    return opening_ != Opening::refused && state() == static_cast<std::uint64_t>(opening_) << opening_shift;
}

std::uint64_t Framer::state() const {
    // At most one of the first three is not 0: padding follows a frame, and a debt needs `length: layout`.
    return padding_ | slip_.too_large_left | slip_.debt | std::uint64_t{slip_.phase} << phase_shift |
           static_cast<std::uint64_t>(opening_) << opening_shift |
           static_cast<std::uint64_t>(slip_.unended) << unended_shift |
           std::uint64_t{slip_.too_large_left != 0 ? 1U : 0U} << too_large_shift;
}

void Framer::resume(std::uint64_t state) {
    const auto bits = [state](unsigned from, unsigned to) {
        return static_cast<std::uint32_t>(state >> from & ((std::uint64_t{1} << (to - from)) - 1));
    };
    const bool too_large = state >> too_large_shift != 0;
    const bool is_layout = format_.length() == Length::layout;
    padding_ = too_large || is_layout ? 0 : bits(0, phase_shift);
    opening_ = static_cast<Opening>(has_stream_header_ ? bits(opening_shift, unended_shift) : 0);
    slip_ = {.phase = bits(phase_shift, has_stream_header_ ? opening_shift : unended_shift),
             .too_large_left = too_large ? bits(0, phase_shift) : 0,
             .unended = static_cast<Slip::Unended>(bits(unended_shift, too_large_shift)),
             .debt = is_layout ? bits(0, phase_shift) : 0};
    searched_ = 0;
}

}  // namespace weir::format
