#pragma once

#include "core/value.h"
#include "node/commands/command.h"

namespace weir {

/// Text that was given with a flag, as a Value whose errors name that flag.
Value flag_value(std::string_view flag, std::string text);

/// What `--udp-port` says. Throws UsageError.
std::optional<std::uint16_t> udp_port_of(const Arguments& arguments);

}  // namespace weir
