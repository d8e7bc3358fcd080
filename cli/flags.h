#pragma once

#include "cli/command.h"
#include "core/options/value.h"
#include "node/config/node_config.h"

namespace weir::cli {

/// FILE, and the flags that change what it says.
std::vector<Parameter> config_parameters();

/// Loads FILE with those flags applied. Throws UsageError.
node::NodeConfig load_config(const Arguments& arguments, ByteCount held_memory = 0);

/// Text that was given with a flag, as a Value whose errors name that flag.
Value flag_value(std::string_view flag, std::string text);

/// What `--udp-port` says. Throws UsageError.
std::optional<std::uint16_t> udp_port_of(const Arguments& arguments);

/// The flag `--allow-from`, and a function that makes the key `allow_from` of what it says.
Parameter allow_from_parameter();
void add_allowed_hosts(Value& keys, const Arguments& arguments);

/// One `--source`: fields by name, and the value that each must have.
using SourceId = std::vector<std::pair<std::string, std::uint64_t>>;

/// Throws UsageError.
SourceId parse_source(const std::string& text);

/// What `--format` says: a preset's name, a YAML file, or YAML itself.
Value format_description(const std::string& text);

}  // namespace weir::cli
