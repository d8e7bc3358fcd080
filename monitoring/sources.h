#pragma once

#include "monitoring/status.h"

namespace weir::monitoring {

bool is_overflow(const SourceCounts& counts);
/// Whether its counts of missing, repeated and reordered frames mean anything.
bool has_sequence(const SourceCounts& counts);

/// "fec=2", "station=1,thread=0", "overflow", or nothing for a format without source fields.
std::string source_label(const NamedSource& source);

/// The time from its last frame to `time`, or zero if the clock has been set back.
Duration idle_time(const SourceCounts& counts, WallTime time);

/// One of the sequence counts, summed over a device's sources.
std::uint64_t source_total(const DeviceStatus& device, std::uint64_t SourceCounts::*count);

/// By device, then by id, with a device's overflow entry last.
void sort_sources(std::vector<NamedSource>& sources);

/// The sources of every readout, sorted.
std::vector<NamedSource> all_sources(const NodeStatus& status);

}  // namespace weir::monitoring
