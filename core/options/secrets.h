#pragma once

#include "core/options/value.h"

namespace weir {

/// A configuration as it may be stored or shown. "(hidden)" stands for the value of each key whose name says
/// that it is a password, a token or a private key, and for each password within a URL or a command.
Value without_secrets(const Value& configuration);

}  // namespace weir
