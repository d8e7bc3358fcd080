#include <fmt/format.h>

#include "cli/flags.h"
#include "format/format.h"
#include "format/presets.h"

namespace weir::cli {
namespace {

int print_formats(const Arguments& arguments) {
    if (const std::optional<std::string> name = arguments.get("NAME")) {
        fmt::print("{}", format::preset_text(flag_value("weir formats", *name)));
        return 0;
    }
    constexpr std::string_view comment = "# ";
    for (const std::string_view name : format::preset_names()) {
        const std::string_view text = format::preset_text(name).substr(comment.size());
        fmt::print("{:<15}{}\n", name, text.substr(0, text.find('\n')));
    }
    return 0;
}

}  // namespace

Command formats_command() {
    return {.name = "formats",
            .summary = "List the presets of frame formats, or print one to start from",
            .parameters = {{.names = "NAME",
                            .help = "The preset to print, as a file for --format",
                            .choices = fmt::format("{}", fmt::join(format::preset_names(), " "))}},
            .run = print_formats,
            .footer =
                "Examples:\n"
                "  weir formats\n"
                "  weir formats wavedump1 > mine.yaml\n"
                "  weir inspect wave0.dat --format mine.yaml"};
}

}  // namespace weir::cli
