#pragma once

#include "core/options/value.h"

namespace weir::cli {

/// A JSON Schema (draft 7) of a node's file, made from the option schemas. It catches unknown keys, missing
/// keys and wrong choices. What needs the whole file, such as a link to no device, is left to `weir check`.
Value json_schema();

}  // namespace weir::cli
