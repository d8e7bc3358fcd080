#pragma once

#include "transport/link/outputs.h"

namespace weir::transport {

/// A lane whose receivers get copies, and so can neither pin a slot nor slow the sender.
std::unique_ptr<Lane> make_lossy_lane(const LinkContext& links, std::span<const EdgeIndex> edges,
                                      PendingBatches& pending);

}  // namespace weir::transport
