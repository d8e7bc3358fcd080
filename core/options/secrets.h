#pragma once

#include "core/options/value.h"

namespace weir {

/// Returns a configuration that is safe to store or show. "(hidden)" replaces the value of each key named
/// like a password, token or private key, and each password inside a URL or a command.
Value without_secrets(const Value& configuration);

}  // namespace weir
