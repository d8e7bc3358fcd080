#pragma once

#include "core/value.h"
#include "monitoring/status.h"

namespace weir {

/// What `report.json` and `/api/status` hold.
Value make_report(const NodeStatus& status);

/// RFC 3339, or null for no time.
Value time_report(WallTime time);

/// The `sources` list of a report, sorted by device and id.
Value sources_report(std::vector<NamedSource> sources);

/// Why the run ends with status 1, a line for each reason: its errors, a ledger that does not balance, and
/// the counts that `fail_on` names. Empty for a good run.
std::vector<std::string> failures(const NodeStatus& status);

}  // namespace weir
