#pragma once

#include <algorithm>

#include "core/bytes.h"

namespace weir {

/// A hash of a frame's header, and the first and last bytes of its payload. Two frames with the
/// same print are taken for the same frame.
using FramePrint = std::uint32_t;

class FramePrinter {
public:
    explicit FramePrinter(std::size_t header)
        : front_(std::clamp<std::size_t>(round_up(header + 8, sizeof(Block)), least_front, most_front)) {}

    [[gnu::always_inline]] FramePrint operator()(const std::byte* frame, std::size_t size) const {
        if (size < front_) [[unlikely]] {
            return of_short_frame(frame, size);
        }
        Block sum = load<Block>(frame) + load<Block>(frame + 16) + load<Block>(frame + 32) +
                    load<Block>(frame + size - sizeof(Block));
        if (front_ != least_front) [[unlikely]] {
            for (std::size_t at = least_front; at < front_; at += sizeof(Block)) {
                sum += load<Block>(frame + at);
            }
        }
        return finish(sum[0] + 3 * sum[1]);
    }

private:
    using Block = std::uint64_t __attribute__((vector_size(16)));

    static constexpr std::size_t least_front = 3 * sizeof(Block);
    static constexpr std::size_t most_front = 256;
    static constexpr std::uint64_t odd_constant = 0x9e3779b97f4a7c15U;

    static FramePrint finish(std::uint64_t sum) { return static_cast<FramePrint>(sum * odd_constant >> 32U); }

    [[gnu::noinline, gnu::pure]] static FramePrint of_short_frame(const std::byte* frame, std::size_t size) {
        std::uint64_t sum = size;
        std::size_t at = 0;
        for (; at + 8 <= size; at += 8) {
            sum = sum * odd_constant + load<std::uint64_t>(frame + at);
        }
        for (; at < size; ++at) {
            sum = sum * odd_constant + std::to_integer<std::uint64_t>(frame[at]);
        }
        return finish(sum);
    }

    /// How many bytes from the start of a frame go into its print.
    std::size_t front_;
};

}  // namespace weir
