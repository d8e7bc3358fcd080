#pragma once

#include <fmt/core.h>

#include <vector>

#include "core/bytes.h"

// What the benchmarks of drivers share: frames with a counter of 8 bits, so that one buffer can be sent again
// and again without a gap.
namespace weir::bench {

inline constexpr std::size_t counter_period = 256;

inline std::vector<std::byte> counted_frames(ByteCount size, std::size_t periods = 1) {
    std::vector<std::byte> data(size * counter_period * periods);
    for (std::size_t index = 0; index < counter_period * periods; ++index) {
        data[index * size] = static_cast<std::byte>(index);
    }
    return data;
}

/// A readout of such frames in front of a discard.
inline std::string board_node(std::string_view driver, ByteCount size) {
    return fmt::format(R"(fail_on: none
devices:
  board:
    type: readout
    driver: {}
    format: {{byte_order: little, header: 8, length: {}, sequence: {{offset: 0, size: 1}}}}
  end: {{type: discard}}
links: [{{from: board, to: end}}]
)",
                       driver, size);
}

}  // namespace weir::bench
