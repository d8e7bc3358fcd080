#pragma once

#include <cmath>
#include <vector>

#include "core/clock.h"
#include "format/format.h"

namespace weir::format::guess {

/// An offset from some place in a frame. It is negative while the frame's start is still unknown.
using Offset = std::ptrdiff_t;

/// A frame, or a place that recurs once in each frame.
struct SeenFrame {
    const std::byte* at = nullptr;
    std::size_t size = 0;
    /// A raw stream has neither an arrival time nor a sender. Senders are numbered from 0.
    WallTime arrival = 0;
    std::uint32_t sender = 0;

    unsigned operator[](Offset offset) const { return std::to_integer<unsigned>(at[offset]); }
};

using Frames = std::span<const SeenFrame>;

/// The start of a raw stream, or the first datagrams of a capture end to end.
class Sample {
public:
    /// This many zeros lie before and after the bytes, so that a search may read around any position.
    static constexpr std::size_t margin = 512;

    /// `whole_size` is the size of the whole stream, or 0 if that is unknown.
    Sample(ByteView bytes, ByteCount whole_size)
        : padded_(bytes.size() + 2 * margin), whole_size_(whole_size) {
        std::ranges::copy(bytes, padded_.begin() + margin);
    }

    const std::byte* data() const { return padded_.data() + margin; }
    std::size_t size() const { return padded_.size() - 2 * margin; }
    ByteView bytes() const { return {data(), size()}; }
    ByteCount whole_size() const { return whole_size_; }
    bool is_whole() const { return whole_size_ == size(); }

private:
    std::vector<std::byte> padded_;
    ByteCount whole_size_;
};

inline std::uint64_t low_bits(unsigned width) {
    return width >= 64 ? UINT64_MAX : (std::uint64_t{1} << width) - 1;
}

inline double bits_of(auto count) {
    return std::log2(static_cast<double>(count));
}

inline double share(auto part, auto whole) {
    return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

/// The bits needed to say which of `tries` are the `hits`.
inline double choice_bits(std::size_t hits, std::size_t tries) {
    const double rate = share(hits, tries);
    return hits == 0 || hits == tries
               ? 0
               : -static_cast<double>(tries) * (rate * std::log2(rate) + (1 - rate) * std::log2(1 - rate));
}

/// A field, named by its least significant bit, because a search finds that bit first and the width later.
struct Bits {
    Offset byte = 0;
    unsigned shift = 0;
    unsigned width = 8;
    ByteOrder order = ByteOrder::little;

    Offset size() const { return (shift + width + 7) / 8; }
    Offset begin() const { return order == ByteOrder::little ? byte : byte - size() + 1; }
    Offset end() const { return begin() + size(); }
    bool covers(Offset offset) const { return begin() <= offset && offset < end(); }
    bool is_whole_bytes() const { return shift == 0 && width % 8 == 0; }
    Bits widened(unsigned to) const { return {byte, shift, to, order}; }

    /// It loads 8 bytes, so the frame must lie in a Sample.
    std::uint64_t read(const std::byte* frame) const {
        const std::uint64_t word = order == ByteOrder::little
                                       ? load<std::uint64_t>(frame + byte)
                                       : __builtin_bswap64(load<std::uint64_t>(frame + byte - 7));
        return (word >> shift) & low_bits(width);
    }
};

}  // namespace weir::format::guess
