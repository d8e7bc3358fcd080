#pragma once

#include "cli/doctor/checks.h"

namespace weir::doctor {

/// What a recorder will be given, as far as the configuration and the user tell. 0 is unknown.
struct Demand {
    /// Bytes a second.
    double rate = 0;
    /// Bytes in a whole run.
    double total = 0;
    /// Whether `rate` is only the speed of the boards' network links.
    bool is_line_rate = false;
};

Demand demand_on(const Patient& patient, DeviceIndex recorder);

}  // namespace weir::doctor
