#pragma once

#include "core/value.h"
#include "node/commands/command.h"

namespace weir {

/// Text that was given with a flag, as a Value whose errors name that flag.
Value flag_value(std::string_view flag, std::string text);

/// What `--udp-port` says. Throws UsageError.
std::optional<std::uint16_t> udp_port_of(const Arguments& arguments);

/// What `--format` says: a preset's name, a YAML file, or YAML itself.
Value format_description(const std::string& text);

}  // namespace weir
