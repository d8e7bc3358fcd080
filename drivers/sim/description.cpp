#include <utility>

#include "drivers/drivers.h"
#include "drivers/sim/generator.h"
#include "drivers/sim/pacer.h"
#include "drivers/sim/sim.h"
#include "readout/driver_description.h"

namespace weir::drivers {
namespace {

readout::HostUse host_use(const Value& options) {
    readout::HostUse use;
    if (options.has("generate")) {
        const auto generated = sim::GeneratorSettings::parse(options["generate"]);
        use.frames = generated.frames;
        use.frame_size = generated.size;
    }
    const auto pace = sim::Pace::parse(options["rate"]);
    (pace.kind == sim::Pace::Kind::frames ? use.frames_per_second : use.bytes_per_second) = pace.per_second;
    return use;
}

}  // namespace

const readout::DriverDescription& sim_description() {
    static const readout::DriverDescription description{
        .starting_keys = {{"generate", "{frames: 10000, size: 1 KiB, sources: 2}"}},
        .starting_flag = {"--replay", "For sim: the capture, recording or raw stream to play", "PATH"},
        .generated_format = "sim",
        .host_use = host_use,
    };
    return description;
}

const readout::DriverType& replay_driver() {
    return sim_driver();
}

void use_replay_driver(Value& device, ReplayInput input) {
    const Value live = device["driver"].is_map() ? device["driver"] : Value();
    if (device["format"].is_null() && live.has("generate")) {
        device.set("format", sim_description().generated_format);
    }
    Value driver = Value::map();
    driver.set_place(input.paths.place());
    driver.set("type", sim_driver().name);
    if (input.paths.items().empty()) {
        driver.set("generate", Value::map()).set("frames", 0U);
    } else {
        if (!input.node.empty() && !live["node"].place().is_flag()) {
            driver.set("node", input.node);
        }
        driver.set("replay", std::move(input.paths));
        driver.set("udp_port", std::move(input.udp_port));
        for (const Value::Entry& entry : live.entries()) {
            // What `--set` gave is meant for the replay.
            if (entry.value.place().is_flag() &&
                (entry.key == "rate" || entry.key == "loops" || entry.key == "device" ||
                 entry.key == "node" || entry.key == "faults")) {
                driver.append(entry);
            }
        }
    }
    device.set("driver", std::move(driver));
}

}  // namespace weir::drivers
