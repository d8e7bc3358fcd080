#pragma once

#include <algorithm>
#include <cstring>

#include "format/framer.h"
#include "format/layout.h"

// What a format says about one position in the data. Only the framer includes this.

namespace weir::format::framing {

using Length = Format::Length;

/// Looking for a run of like frames costs a mispredicted branch where lengths vary, so it is done seldom.
inline constexpr std::size_t frames_between_runs = 256;

/// What stands at one position.
struct Candidate {
    /// `too_large` is a good header whose length is over the limit, and it has a stride. `endless` is one
    /// whose trailer or end of transfer does not come within the limit.
    enum Kind { frame, no_frame, too_large, endless, undecided };
    Kind kind;
    std::size_t length = 0;
    std::size_t stride = 0;
};

[[gnu::always_inline]] inline bool all_hold(const auto& tests, const std::byte* region) {
    for (const auto& test : tests) {
        if (!test.holds(region)) {
            return false;
        }
    }
    return true;
}

/// The rules of a format, for frames of at most `limit` bytes.
class Rules {
public:
    Rules(const Layout& layout, std::size_t limit)
        : layout_(layout),
          limit_(limit),
          shortest_(layout.shortest),
          word_(layout.word),
          trailer_size_(layout.trailer.bytes.size()),
          probes_(layout.probes),
          choices_(layout.choices) {}

    /// Looks at the `size` bytes from `at` on. `bounded` says that a datagram or a transfer ends with them.
    /// No trailer ends within the first `searched` of them, which this moves on.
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

    /// How far from `at`, where no frame stands, the next one may start. `size` is at least the shortest
    /// frame. With `bytewise`, a magic is looked for at every byte, and not only at words.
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

    /// Takes the frames from `offset` on that are shaped like `model`, which was found just before them, and
    /// returns how many. Here a frame's position does not wait for the load of the length before it.
    std::size_t take_alike(ByteView data, std::size_t offset, Candidate model,
                           std::span<FrameSpan> found) const {
        const std::byte* at = data.data() + offset;
        const Probe same_length = unchanged(layout_.length, at - model.stride);
        const Probe same_stride = unchanged(layout_.stride.value_or(LengthRule()), at - model.stride);
        const std::size_t most = std::min(found.size(), (data.size() - offset) / model.stride);
        std::size_t count = 0;
        if (choices_.empty() && probes_.size() <= 1 && same_stride.mask == 0 && trailer_size_ == 0) {
            // Most formats: all that is tested stays in registers.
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

    /// For a datagram as long as one that was a frame, where lengths are fixed.
    [[gnu::always_inline]] bool is_alike(const std::byte* at, std::size_t size) const {
        return header_holds(at) && trailer_holds(at + size);
    }

    /// Whether a good header and a length field are all that make a frame.
    bool is_plain() const {
        return layout_.length.field && !layout_.stride && trailer_size_ == 0 && word_ == 1;
    }

    /// Takes the frames of a plain format that follow one another from `offset` on, and moves `offset` past
    /// them. Each position waits for the length before it, so that path has no step that it can do without.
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

    /// Takes what the short loops can of the frames after `model`, which was the last one found.
    void take_run(ByteView data, Candidate model, std::span<FrameSpan> found, Framer::Scan& scan) const {
        const std::size_t alike = take_alike(data, scan.consumed, model, found.subspan(scan.frames));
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

private:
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
    std::size_t limit_;
    // Copies, which the compiler can keep in registers.
    std::size_t shortest_;
    std::size_t word_;
    std::size_t trailer_size_;
    std::span<const Probe> probes_;
    std::span<const Choice> choices_;
};

}  // namespace weir::format::framing
