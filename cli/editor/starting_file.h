#pragma once

#include <string>

#include "readout/board.h"

namespace weir::cli {

/// What `weir init` was asked for.
struct StartingChoice {
    const readout::DriverType& driver;
    /// A preset.
    std::string format;
    /// Absolute, or empty: what the sim driver plays, and the plugin driver's library.
    std::string replay;
    std::string library;

    /// The generator makes frames in its own format only.
    bool format_waits() const {
        return driver.name == "sim" && replay.empty() && format != "sim" && format != "raw";
    }
};

/// A commented file with one readout and one recorder, which has been validated. Throws UsageError.
std::string starting_file(const StartingChoice& choice);

}  // namespace weir::cli
