#include "cli/doctor/checks.h"

#include <fmt/core.h>

#include "cli/command.h"

namespace weir::cli::doctor {

std::string CheckContext::run_with(const node::DeviceConfig& device, std::string_view key,
                                   std::string_view value) const {
    return run_command + " --set " + shell_word(fmt::format("devices.{}.{}={}", device.name, key, value));
}

}  // namespace weir::cli::doctor
