#pragma once

#include "drivers/registers/register_map.h"

namespace weir::drivers {

/// One step of a sequence.
struct RegisterStep {
    enum class Kind { write, expect, wait };

    Kind kind = Kind::wait;
    Target target;
    std::uint64_t value = 0;
    /// How long to wait, or to go on expecting.
    Duration time{};
};

struct RegisterSequence {
    /// "on_start" or "on_stop".
    std::string_view name;
    std::vector<RegisterStep> steps;
};

/// A readout's key `registers`, checked.
struct RegisterConfig {
    BusConfig bus;
    RegisterMap map;
    RegisterSequence on_start;
    RegisterSequence on_stop;
    bool skip_on_restart = false;
    std::vector<Target> polled;
    Duration poll_every{};
    /// The keys with their defaults, and with a map file's content in place of its path.
    Value document;
};

/// Starts the name of a polled value's gauge among a device's NamedCounters.
inline constexpr std::string_view register_gauge_prefix = "registers.";

const Schema& registers_schema();
const Schema& step_schema();

/// Checks the `registers` of the readout `device`, whose `driver` has been through its schema. It touches no
/// hardware. Throws UsageError with the place.
RegisterConfig read_register_config(const Value& given, const Value& driver, const std::string& device,
                                    const std::string& folder);

}  // namespace weir::drivers
