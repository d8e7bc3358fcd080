#pragma once

#include "core/options/options.h"

namespace weir::cli {

/// The keys of a format description, for editors only: format/layout.cpp is what reads one. A test
/// holds the two together.
const Schema& format_keys_schema();

/// The keys of one field in `source` or `fields`.
const Schema& field_keys_schema();

}  // namespace weir::cli
