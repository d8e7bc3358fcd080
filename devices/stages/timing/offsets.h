#pragma once

#include "runtime/collector.h"

namespace weir {

/// The key `offsets`.
Option offsets_option();

/// Throws UsageError for a value that is no time, or a name that is not upstream. Behind a link from other
/// nodes any name passes, since their readouts are unknown until they send.
void check_offsets(const Value& options, std::span<const Upstream> upstream);

/// What the key adds to the times of this stream.
Duration offset_of(const DeviceContext& context, const KeptStream& stream);

}  // namespace weir
