#include <fmt/core.h>
#include <unistd.h>

#include "cli/doctor/checks.h"
#include "core/shell.h"
#include "devices/device_types.h"

namespace weir::cli::doctor {
namespace {

readout::CheckedReadout checked(const CheckContext& context, const node::DeviceConfig& device) {
    return {
        device.name, device.options["driver"], device.readout->format,
        [&](std::string_view key, std::string_view value) { return context.run_with(device, key, value); }};
}

const readout::DriverDescription& driver_of(const node::DeviceConfig& device) {
    static const readout::DriverDescription none;
    return device.has_board() ? description_of(*device.readout->driver) : none;
}

}  // namespace

std::map<std::string, readout::HostUse> host_uses(const node::NodeConfig& config) {
    std::map<std::string, readout::HostUse> uses;
    for (const node::DeviceConfig& device : config.devices) {
        const auto host_use = driver_of(device).host_use;
        uses[device.name] = host_use != nullptr ? host_use(device.options["driver"]) : readout::HostUse();
    }
    return uses;
}

std::string CheckContext::run_with(const node::DeviceConfig& device, std::string_view key,
                                   std::string_view value) const {
    return run_command + " --set " + shell_word(fmt::format("devices.{}.{}={}", device.name, key, value));
}

void check_boards(const CheckContext& context, Findings& findings) {
    std::map<const readout::DriverType*, std::vector<readout::CheckedReadout>> sharing;
    for (const node::DeviceConfig& device : context.config.devices) {
        const readout::DriverDescription& driver = driver_of(device);
        if (driver.check_board != nullptr) {
            driver.check_board(checked(context, device), findings);
        }
        if (driver.check_shared != nullptr) {
            sharing[device.readout->driver].push_back(checked(context, device));
        }
        if (const Value& bar = device.options["registers"]["bus"]["path"]; !bar.is_null()) {
            findings.push_back(drivers::access_finding(device.name, bar.as_text(), R_OK | W_OK));
        }
    }
    for (const readout::DriverType* type : devices::all_driver_types()) {
        if (const auto found = sharing.find(type); found != sharing.end()) {
            description_of(*type).check_shared(found->second, findings);
        }
    }
}

void check_network(const CheckContext& context, Findings& findings) {
    for (const node::DeviceConfig& device : context.config.devices) {
        if (const auto check = driver_of(device).check_network; check != nullptr) {
            check(checked(context, device), findings);
        }
    }
}

}  // namespace weir::cli::doctor
