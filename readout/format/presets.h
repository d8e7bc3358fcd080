#pragma once

#include "core/value.h"

namespace weir {

/// The description of the preset called `name`, with every part placed at `name`, so that an error in it
/// points into the user's file. Throws UsageError if there is no such preset.
Value preset_description(const Value& name);

}  // namespace weir
