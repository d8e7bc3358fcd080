#pragma once

#include "core/options/value.h"
#include "runtime/device.h"

namespace weir::node {

/// The keys at the top of a file.
const Schema& node_schema();
/// The keys that every device has.
const Schema& common_device_schema();
/// The keys of one entry of `links`.
const Schema& link_schema();
/// The values of one of those keys, in the order of their enumerators.
const std::vector<std::string_view>& link_choices(std::string_view key);

/// The queue of a link to a device that never blocks.
inline constexpr std::uint32_t tap_queue = 2;

/// `description` with each name from `formats`, alone or as its `preset`, replaced by what it stands for.
/// Only built-in presets are left. Throws UsageError for an unknown name, or for formats that start from each
/// other.
Value resolve_format(const Value& description, const Value& formats);

}  // namespace weir::node
