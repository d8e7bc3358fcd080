#pragma once

#include <string>

#include "cli/command.h"
#include "cli/export/table_choice.h"
#include "cli/inputs.h"

namespace weir::cli {

/// The tables that `--table` asks for. Without that flag they are all, or with `only_one`, the table `hits`
/// or the only one. Throws a UsageError that says what to do if there is no such table.
TableChoice choose_tables(Inputs& inputs, const Arguments& arguments, bool only_one);

// These write to `path`, which may be "-", and return the number of rows.

/// The choice has one table.
std::uint64_t write_csv(const TableChoice& choice, const std::string& path);

/// Writes the TableSet as a line of JSON, and then table frames end to end.
std::uint64_t write_table_frames(const TableChoice& choice, const std::string& path);

}  // namespace weir::cli
