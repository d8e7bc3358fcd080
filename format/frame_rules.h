#pragma once

#include <algorithm>
#include <cstring>

#include "format/decode/decoder.h"
#include "format/framer.h"
#include "format/layout.h"

// Applies a format's rules to one position in the data. Only the framer includes this file.

namespace weir::format::framing {

using Length = Format::Length;

/// Looking for a run of equal-sized frames costs a mispredicted branch if lengths vary, so it is done rarely.
inline constexpr std::size_t frames_between_runs = 256;

/// The steps of a layout may look this far past the end of the longest frame.
inline constexpr std::size_t most_lookahead = 256;

/// What was found at one position.
struct Candidate {
    /// `too_large`: the header is valid but its length exceeds the limit; `stride` is set. `endless`: the
    /// header is valid, but no trailer, end of transfer or end of the layout comes within the limit.
    enum Kind { frame, no_frame, too_large, endless, undecided };
    Kind kind;
    std::size_t length = 0;
    std::size_t stride = 0;
    /// For `length: layout`: the work that it took to find this out.
    std::uint64_t rounds = 0;
};

[[gnu::always_inline]] inline bool all_hold(const auto& tests, const std::byte* region) {
    for (const auto& test : tests) {
        if (!test.holds(region)) {
            return false;
        }
    }
    return true;
}

/// The rules of a format, for frames of at most `limit` bytes. The caller can show `reach` bytes in one
/// piece.
class Rules {
public:
    Rules(const Layout& layout, const StreamHeader& header, std::size_t limit, std::size_t reach)
        : layout_(layout),
          header_(header),
          reach_(reach),
          limit_(limit),
          shortest_(layout.shortest),
          word_(layout.word),
          trailer_size_(layout.trailer.bytes.size()),
          probes_(layout.probes),
          choices_(layout.choices) {}

    /// Examines `size` bytes at `at`. `bounded` means that the data ends after them: see is_bounded(). The
    /// first `searched` bytes are known to hold no end of a trailer, and the call advances `searched`.
    template <Length kind>
    [[gnu::always_inline]] Candidate examine(const std::byte* at, std::size_t size, bool bounded,
                                             std::size_t& searched) const {
        if (size < shortest_) {
            return {Candidate::undecided};
        }
        if (!header_holds(at)) {
            return {Candidate::no_frame};
        }
        if constexpr (kind == Length::fixed) {
            return check(at, size, layout_.length.of(0));
        } else if constexpr (kind == Length::field) {
            return check(at, size, layout_.length.of(layout_.length.field->read(at)));
        } else if constexpr (kind == Length::any) {
            return check(at, size, whole_words(std::min(size, limit_)));
        } else if constexpr (kind == Length::layout) {
            return measure(at, size, bounded);
        } else if constexpr (kind == Length::trailer) {
            if (const std::size_t end = find_trailer(at, std::min(size, limit_), layout_.header, searched)) {
                return check(at, size, end);
            }
            return {size < limit_ ? Candidate::undecided : Candidate::endless};
        } else {
            if (size > limit_) {
                return {Candidate::endless};
            }
            return bounded ? check(at, size, size) : Candidate{Candidate::undecided};
        }
    }

    /// Given that no frame starts at `at`, returns the distance to the next possible start. `size` is at
    /// least the shortest frame. With `bytewise`, the magic is sought at every byte, not only at word
    /// boundaries.
    std::size_t next_candidate(const std::byte* at, std::size_t size, bool bytewise) const {
        const std::vector<std::byte>& magic = layout_.magic;
        if (magic.empty()) {
            return word_;
        }
        const std::size_t step = bytewise ? 1 : word_;
        const std::size_t last = (size - shortest_) / step * step;
        if (last == 0) {
            return step;
        }
        const std::byte* base = at + layout_.magic_offset;
        const void* hit = ::memmem(base + step, last - step + magic.size(), magic.data(), magic.size());
        return hit == nullptr ? last + step : round_up(static_cast<const std::byte*>(hit) - base, step);
    }

    /// Takes frames from `offset` on that have the same shape as `model`, the frame just before them, and
    /// returns how many. This is fast because no position depends on loading the previous length.
    std::size_t take_alike(ByteView data, std::size_t offset, Candidate model,
                           std::span<FrameSpan> found) const {
        const std::byte* at = data.data() + offset;
        const Probe same_length = unchanged(layout_.length, at - model.stride);
        const Probe same_stride = unchanged(layout_.stride.value_or(LengthRule()), at - model.stride);
        const std::size_t most = std::min(found.size(), (data.size() - offset) / model.stride);
        std::size_t count = 0;
        if (choices_.empty() && probes_.size() <= 1 && same_stride.mask == 0 && trailer_size_ == 0) {
            // The common case, in which everything that is tested stays in registers.
            const Probe magic = probes_.empty() ? same_length : probes_.front();
            for (; count < most && magic.holds(at) && same_length.holds(at); at += model.stride) {
                found[count++] = {static_cast<std::uint32_t>(at - data.data()),
                                  static_cast<std::uint32_t>(model.length)};
            }
            return count;
        }
        while (count < most && (same_length.mask == 0 || same_length.holds(at)) &&
               (same_stride.mask == 0 || same_stride.holds(at)) && header_holds(at) &&
               trailer_holds(at + model.length)) {
            found[count++] = {static_cast<std::uint32_t>(at - data.data()),
                              static_cast<std::uint32_t>(model.length)};
            at += model.stride;
        }
        return count;
    }

    /// For a fixed-length format: checks a datagram of the same size as an earlier valid one.
    [[gnu::always_inline]] bool is_alike(const std::byte* at, std::size_t size) const {
        return header_holds(at) && trailer_holds(at + size);
    }

    /// Whether a frame is defined by just a valid header and a length field.
    bool is_plain() const {
        return layout_.length.field && !layout_.stride && trailer_size_ == 0 && word_ == 1;
    }

    /// Takes consecutive frames of a plain format from `offset` on, and advances `offset`. Each position
    /// depends on the previous length, so that dependency chain is as short as possible.
    template <bool scaled>
    [[gnu::noinline]] std::size_t take_varied(ByteView data, std::size_t& offset,
                                              std::span<FrameSpan> found) const {
        const Field field = *layout_.length.field;
        const std::uint64_t unit = scaled ? layout_.length.unit : 1;
        const auto add = static_cast<std::uint64_t>(layout_.length.add);
        const std::byte* at = data.data() + offset;
        std::size_t left = data.size() - offset;
        std::size_t count = 0;
        while (count < found.size() && left >= shortest_ && header_holds(at)) {
            const std::uint64_t value = field.read(at);
            const ByteCount length = value * unit + add;
            if (value > UINT32_MAX || length < shortest_ || length > std::min(left, limit_)) {
                break;
            }
            found[count++] = {static_cast<std::uint32_t>(data.size() - left),
                              static_cast<std::uint32_t>(length)};
            at += length;
            left -= length;
        }
        offset = data.size() - left;
        return count;
    }

    /// Runs the fast loops on the frames after `model`, the last frame found.
    void take_run(ByteView data, Candidate model, std::span<FrameSpan> found, Framer::Scan& scan) const {
        const bool is_binary =
            !is_decimal(layout_.length) && !(layout_.stride && is_decimal(*layout_.stride));
        const std::size_t alike =
            is_binary ? take_alike(data, scan.consumed, model, found.subspan(scan.frames)) : 0;
        scan.frames += alike;
        scan.consumed += alike * model.stride;
        if (is_plain()) {
            const auto room =
                found.subspan(scan.frames, std::min(found.size() - scan.frames, frames_between_runs));
            scan.frames += layout_.length.unit == 1 ? take_varied<false>(data, scan.consumed, room)
                                                    : take_varied<true>(data, scan.consumed, room);
        }
    }

    [[gnu::always_inline]] bool header_holds(const std::byte* at) const {
        return all_hold(probes_, at) && all_hold(choices_, at);
    }

    std::size_t whole_words(std::size_t size) const {
        // A division would cost more than all the rest of a small frame.
        return (word_ & (word_ - 1)) == 0 ? size & ~(word_ - 1) : size - size % word_;
    }

    /// Where the first trailer from `start` on ends, or 0 if none does within `size` bytes.
    std::size_t find_trailer(const std::byte* at, std::size_t size, std::size_t start,
                             std::size_t& searched) const {
        std::size_t end = std::max(searched + 1, start + trailer_size_);
        while ((end = whole_words(end + word_ - 1)) <= size) {
            if (trailer_holds(at + end)) {
                searched = end - 1;
                return end;
            }
            ++end;
            if (const auto anchor = layout_.trailer_anchor; anchor && end <= size) {
                const std::byte* from = at + end - trailer_size_ + *anchor;
                const int wanted = std::to_integer<int>(layout_.trailer.bytes[*anchor]);
                const void* hit = std::memchr(from, wanted, size - end + 1);
                end = hit == nullptr ? size + 1 : end + (static_cast<const std::byte*>(hit) - from);
            }
        }
        searched = std::max(searched, size);
        return 0;
    }

    const Layout& layout() const { return layout_; }
    std::size_t limit() const { return limit_; }
    std::size_t reach() const { return reach_; }

private:
    static bool is_decimal(const LengthRule& extent) { return extent.field && extent.field->is_decimal(); }

    /// The steps see a bounded window, so that the result does not depend on how much more has arrived.
    Candidate measure(const std::byte* at, std::size_t size, bool bounded) const {
        const std::size_t window = std::min(reach_, limit_ + most_lookahead);
        const Extent extent = header_.measure_frame({at, std::min(size, window)}, bounded && size < window);
        Candidate candidate{Candidate::no_frame};
        if (extent.kind == Extent::found) {
            candidate =
                extent.length <= limit_ ? check(at, size, extent.length) : Candidate{Candidate::endless};
        } else if (extent.kind == Extent::needs_more) {
            candidate.kind = size < window ? Candidate::undecided : Candidate::endless;
        }
        candidate.rounds = extent.rounds;
        return candidate;
    }

    static Probe unchanged(const LengthRule& extent, const std::byte* frame) {
        return extent.field ? extent.field->equals(extent.field->read(frame)) : Probe{Word(0, 1), 0, 0};
    }

    [[gnu::always_inline]] bool trailer_holds(const std::byte* end) const {
        return trailer_size_ == 0 || all_hold(layout_.trailer.probes, end - trailer_size_);
    }

    [[gnu::always_inline]] Candidate check(const std::byte* at, std::size_t size, ByteCount length) const {
        ByteCount stride = length;
        if (layout_.stride) {
            stride = layout_.stride->read(at);
            if (stride < length || whole_words(stride) != stride) {
                return {Candidate::no_frame};
            }
        }
        if (length < shortest_ || length < trailer_size_ || stride > layout_.max_length ||
            whole_words(length) != length) {
            return {Candidate::no_frame};
        }
        if (length > limit_) {
            return {Candidate::too_large, length, stride};
        }
        if (length > size) {
            return {Candidate::undecided};
        }
        return trailer_holds(at + length) ? Candidate{Candidate::frame, length, stride}
                                          : Candidate{Candidate::no_frame};
    }

    const Layout& layout_;
    const StreamHeader& header_;
    std::size_t reach_;
    std::size_t limit_;
    // Copies, which the compiler can keep in registers.
    std::size_t shortest_;
    std::size_t word_;
    std::size_t trailer_size_;
    std::span<const Probe> probes_;
    std::span<const Choice> choices_;
};

}  // namespace weir::format::framing
