#include "cli/config_flags.h"

namespace weir {

std::vector<Parameter> config_parameters() {
    return {
        {.names = "FILE", .help = "The node's configuration, in YAML or JSON", .required = true},
        {.names = "--set",
         .help = "Change one key, such as devices.board.pool.size=1GiB",
         .value = "KEY=VALUE",
         .repeats = true},
        {.names = "--replay",
         .help = "Feed the readouts from a recording, a capture or a raw file, and touch no board",
         .value = "[DEVICE=]PATH",
         .repeats = true},
        {.names = "--deterministic",
         .help = "With --replay: give the same output every time, whatever the load"},
        {.names = "--output", .help = "Write recordings below this directory instead", .value = "DIR"},
        {.names = "--frames", .help = "Stop after this many frames from each readout", .value = "N"},
        {.names = "--duration", .help = "Stop after this time, such as 30s", .value = "TIME"},
        {.names = "--fail-on",
         .help =
             "The counts that fail the run: dropped, dead_lettered, missing, malformed, corrupt, incomplete; "
             "or none",
         .value = "LIST"},
    };
}

NodeConfig load_config(const Arguments& arguments) {
    return load_config(arguments.get("FILE").value_or(""), {.set = arguments.all("--set"),
                                                            .replay = arguments.all("--replay"),
                                                            .output = arguments.get("--output"),
                                                            .frames = arguments.get("--frames"),
                                                            .duration = arguments.get("--duration"),
                                                            .fail_on = arguments.get("--fail-on"),
                                                            .deterministic = arguments.has("--deterministic"),
                                                            .comment = arguments.get("--comment"),
                                                            .tags = arguments.all("--tag")});
}

}  // namespace weir
