#pragma once

#include "core/options/value.h"

namespace weir::node {

/// `description` with each name from `formats`, alone or as its `preset`, replaced by what it stands for.
/// Only built-in presets are left. Throws UsageError for an unknown name, or for formats that start from each
/// other.
Value resolve_format(const Value& description, const Value& formats);

/// Checks every entry of the key `formats`, and returns them in canonical form.
Value check_formats(const Value& formats);

}  // namespace weir::node
