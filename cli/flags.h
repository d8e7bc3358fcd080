#pragma once

#include <sys/types.h>

#include "cli/command.h"
#include "core/options/make_value.h"
#include "core/options/value.h"
#include "node/config/node_config.h"

namespace weir::cli {

/// FILE, and the flags that change what it says.
std::vector<Parameter> config_parameters();

/// Loads FILE with those flags applied. Throws UsageError.
node::NodeConfig load_config(const Arguments& arguments, ByteCount held_memory = 0);

/// What was given with `flag`, or else `fallback`, as a Value whose errors name the flag. It is null if
/// there is neither.
Value flag_or(const Arguments& arguments, std::string_view flag, std::string_view fallback = {});

/// Flushes standard output, and returns false once it takes no more. A closed pipe is no error, since a
/// reader such as `head` may have seen enough.
bool flush_output();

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

/// Prints what `weir check` says of a valid configuration.
void show_config(const node::NodeConfig& config);

/// Writes a file that must not exist yet. After a failure it leaves none behind, and throws Error.
void write_new_file(const std::string& path, std::string_view text, mode_t mode);

}  // namespace weir::cli
