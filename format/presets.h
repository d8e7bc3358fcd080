#pragma once

#include "core/options/value.h"

namespace weir::format {

/// The description of the preset called `name`. Every value in it gets the place of `name`, so that errors
/// point into the user's file. Throws UsageError if there is no such preset.
Value preset_description(const Value& name);

/// Returns `base` with its keys overridden by `changes`. A `time` or `sequence` that does not fully locate
/// its field is merged key by key.
Value with_changes(Value base, const Value& changes);

}  // namespace weir::format
