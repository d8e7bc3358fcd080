#pragma once

#include <string>
#include <vector>

#include "runtime/holding_stage.h"

namespace weir::devices {

/// The readouts that a stage names in its output: one entry of `upstream` for each name.
std::vector<const runtime::Upstream*> distinct_readouts(std::span<const runtime::Upstream> upstream);

bool same_format(const format::Format& one, const format::Format& other);

/// The index in `readouts` of the entry for this stream. For a stream from another node, that entry is its
/// link. Throws Error if there is none.
std::size_t readout_of(std::span<const runtime::Upstream* const> readouts, const runtime::HeldStream& stream);

}  // namespace weir::devices
