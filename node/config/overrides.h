#pragma once

#include "node/config/node_config.h"

namespace weir::node {

/// Applies `--set`, `--frames`, `--duration` and `--fail-on` to a document that is not yet checked.
void apply_settings(Value& document, const Overrides& overrides);

/// Applies `--replay` and `--output`. Drivers are replaced unread, so they need not be built in.
void apply_replay(Value& document, const Overrides& overrides, const std::string& folder);

}  // namespace weir::node
