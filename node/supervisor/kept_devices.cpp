#include "node/supervisor/kept_devices.h"

#include <algorithm>

#include "core/log.h"
#include "node/supervisor/launch_order.h"
#include "readout/read_log.h"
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
    const ByteCount buffer_size = device.holding   ? device.holding->buffer
                                  : device.readout ? readout::ReadLog::size
                                                   : page_size;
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
    } else if (waiting && !has_process()) {
        const std::optional<Exit> exit = waiting->process->poll();
        log_warning("{}: its process {} between runs; replacing it", device.name,
                    exit ? exit->text() : "was stopped");
        waiting.reset();
    }
}

bool KeptDevice::has_process() const {
    return waiting && !waiting->process->poll() && !waiting->process->is_suspended();
}

void KeptDevice::prepare(const std::string& node, const DeviceConfig& device) {
    fit_to(device);
    if (waiting) {
        return;
    }
    waiting = std::make_unique<DeviceProcess>(node, device.name);
    runtime::Control message{.kind = runtime::Control::Kind::prepare, .text = to_json(placement_of(device))};
    if (device.holding) {
        message.fds.push_back(Fd::copy_of(buffer.fd()));
    }
    if (send_control(waiting->control, message) != MessageSocket::Result::done) {
        waiting.reset();
    }
}

// A gateway or a service has channels, and ZeroMQ frees their addresses in the background. Only the end of
// the process makes sure that the next run can bind them.
bool KeptDevices::outlives_run(const DeviceConfig& device) const {
    return takes_many_runs && !device.is_gateway() && device.type->role != Role::service &&
           !device.type->needs_new_process && (!device.readout || device.readout->needs.reopens);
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
