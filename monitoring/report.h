#pragma once

#include "core/options/value.h"
#include "monitoring/status.h"

namespace weir::monitoring {

/// What `report.json` and `/api/status` hold.
Value make_report(const NodeStatus& status);

/// RFC 3339, or null for no time.
Value time_report(WallTime time);

/// The `sources` list of a report, sorted by device and id.
Value sources_report(std::vector<NamedSource> sources);

/// The table of losses, as `/api/loss-kinds` gives it.
Value loss_kinds_report();

}  // namespace weir::monitoring
