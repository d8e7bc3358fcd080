#pragma once

#include "core/options/value.h"

namespace weir::format {

/// The description of the preset called `name`, with every part placed at `name`, so that an error in it
/// points into the user's file. Throws UsageError if there is no such preset.
Value preset_description(const Value& name);

/// The description `base` with the keys of `changes` in place of its own. A `time` or a `sequence` that does
/// not say where its whole field lies changes only the keys that it gives.
Value with_changes(Value base, const Value& changes);

}  // namespace weir::format
