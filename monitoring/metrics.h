#pragma once

#include "monitoring/status.h"

namespace weir::monitoring {

/// What `/metrics` serves, in Prometheus's text format. Its counters and histograms count from the start of
/// the node, so they do not fall when a run begins.
std::string metrics_text(const NodeStatus& status);

/// The counts of a run that has ended and of all runs before it, for the next run's NodeStatus::earlier_runs.
std::shared_ptr<const CounterTotals> counter_totals(const NodeStatus& status);

}  // namespace weir::monitoring
