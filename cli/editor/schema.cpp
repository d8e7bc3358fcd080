#include <fmt/core.h>

#include "cli/command.h"
#include "cli/editor/json_schema.h"

namespace weir::cli {
namespace {

int print_schema(const Arguments& /*arguments*/) {
    fmt::print("{}\n", to_json(json_schema(), 1));
    return 0;
}

}  // namespace

Command schema_command() {
    return {.name = "schema",
            .summary = "Print a JSON Schema with which editors complete and check a configuration",
            .run = print_schema,
            .footer = "Example:\n  weir schema > weir.schema.json"};
}

}  // namespace weir::cli
