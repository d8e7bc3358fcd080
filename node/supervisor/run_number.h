#pragma once

#include <optional>
#include <string>
#include <vector>

#include "node/config/node_config.h"

namespace weir::node {

/// A run's number, and the directories that were made for it.
struct RunClaim {
    std::uint64_t number = 1;
    std::vector<std::string> directories;
};

/// The text of `--run`. Throws UsageError.
std::optional<std::uint64_t> read_run_number(const std::optional<std::string>& text);

/// Makes a new run directory in every directory of every recorder: for `wanted`, or else for the number after
/// the highest that any of them has had, and at least `least`. Numbers are also noted in a file, so that
/// moving a run away does not free its number. Throws UsageError if `wanted` has been used, and Error if none
/// of a recorder's directories can be made. Where only some cannot, it warns.
RunClaim claim_run(const NodeConfig& config, std::optional<std::uint64_t> wanted, std::uint64_t least = 1);

/// Throws the UsageError that claim_run() would, and claims nothing.
void check_run_number(const NodeConfig& config, std::optional<std::uint64_t> wanted, std::uint64_t least);

/// The number that claim_run() would pick, if no other node takes it first.
std::uint64_t next_run(const NodeConfig& config, std::uint64_t least);

}  // namespace weir::node
