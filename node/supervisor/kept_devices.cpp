#include "node/supervisor/kept_devices.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "node/supervisor/launch_order.h"
#include "runtime/control.h"

namespace weir::node {

DeviceProcess::DeviceProcess(const std::string& node, const std::string& device) {
    auto [ours, theirs] = MessageSocket::make_pair();
    control = MessageSocket(std::move(ours));
    // This is the very program that is running, even if an upgrade has replaced the file since.
    process.emplace(Process::Settings{.program = "/proc/self/exe",
                                      .arguments = {"weir", "child", "--", node, device},
                                      .pass = theirs.get(),
                                      .shielded = true});
}

void KeptDevice::fit_to(const DeviceConfig& device) {
    const ByteCount buffer_size = device.collector ? device.collector->buffer : page_size;
    std::string wanted = to_json(placement_of(device)) + std::to_string(buffer_size);
    if (device.has_board()) {
        // The process may hold a connection to the board, and the start of a frame, which must fit a slot.
        wanted += to_json(device.options["driver"]) + to_json(device.readout->format.description()) +
                  std::to_string(device.readout->slot_size);
    }
    if (wanted != settings) {
        waiting.reset();
        buffer = SharedMemory::create("buffer-" + device.name, buffer_size);
        settings = std::move(wanted);
    } else if (waiting && waiting->process->poll()) {
        waiting.reset();
    }
}

// A plugin, a hardware driver or a messaging library may keep state of its own in a process, and ZeroMQ frees
// an address in the background. Devices that use one of these get a new process for each run.
bool KeptDevices::outlives_run(const DeviceConfig& device) const {
    return takes_many_runs && !device.is_gateway() && device.type->role != Role::service &&
           !device.type->needs_new_process && !device.type->never_blocks &&
           (!device.readout || device.readout->needs.reopens);
}

void KeptDevices::prepare(const NodeConfig& config) {
    for (const DeviceConfig& device : config.devices) {
        // Another process reads such a board between runs, and the two would need a pool each.
        if (device.has_board() && !outlives_run(device)) {
            continue;
        }
        try {
            KeptDevice& kept = by_name[device.name];
            kept.fit_to(device);
            if (!kept.waiting) {
                kept.waiting = std::make_unique<DeviceProcess>(config.name, device.name);
                runtime::Control message{.kind = runtime::Control::Kind::prepare,
                                         .text = to_json(placement_of(device))};
                message.fds.push_back(Fd::copy_of(kept.buffer.fd()));
                if (send_control(kept.waiting->control, message) != MessageSocket::Result::done) {
                    kept.waiting.reset();
                }
            }
        } catch (const Error& error) {
            log_warning("{}: cannot prepare for the next run: {}", device.name, error.what());
        }
    }
}

void KeptDevices::reload(const NodeConfig& before, const NodeConfig& config) {
    for (auto& [name, kept] : by_name) {
        if (std::ranges::find(config.devices, name, &DeviceConfig::name) == config.devices.end() ||
            to_json(before.document["devices"][name]["driver"]) !=
                to_json(config.document["devices"][name]["driver"])) {
            kept = {};
        }
    }
}

}  // namespace weir::node
