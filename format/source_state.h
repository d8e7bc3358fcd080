#pragma once

#include <array>

#include "core/source_counts.h"
#include "format/counter_state.h"

namespace weir {

/// Whether the boards behind several IP addresses keep one counter between them, or one each.
struct SenderTrial {
    enum class Stage : std::uint32_t { one_address, open, shared, split };

    Stage stage = Stage::one_address;
    /// The address of the latest frame.
    IpAddress sender;
    /// How often the address has changed, and how many frames have come since the last new one.
    std::uint64_t changes = 0;
    std::uint64_t frames = 0;
};

/// All that is known of one source. It holds no pointer, so that a readout can commit it.
struct SourceState {
    SourceCounts counts;
    CounterState counter;
    /// Which of the tracker's rings has the prints of its frames.
    std::uint32_t ring = 0;
    /// The latest prints. The ring is not committed, so a readout that dies may have written over them.
    std::array<FramePrint, 16> last_prints{};
    /// What was missing at the last settle(), and how much of `missing` is in `missing_for_good`.
    std::uint64_t missing_at_mark = 0;
    std::uint64_t missing_settled = 0;
    /// Only the first source's is used.
    SenderTrial trial;
};

}  // namespace weir
