#include "node/supervisor/standby.h"

#include <algorithm>

#include "core/error.h"
#include "core/log.h"
#include "monitoring/ledger.h"
#include "runtime/write_marks.h"

namespace weir::node {
namespace {

std::uint64_t stale_frames(const monitoring::DeviceStatus& device) {
    const auto found = std::ranges::find(device.counters, readout::stale_counter, &CounterReading::name);
    return found == device.counters.end() ? 0 : found->value;
}

std::uint64_t frames_of(const monitoring::DeviceStatus& readout) {
    return (readout.readout ? monitoring::acquired(*readout.readout) : 0) + stale_frames(readout);
}

Duration longer_delay(Duration delay) {
    return std::clamp<Duration>(2 * delay, 2s, 1min);
}

}  // namespace

void Standby::configure(const NodeConfig& config) {
    config_ = between_runs(config);
    write_marks_ = SharedMemory::create("write-marks", runtime::WriteMarks::memory_size(config_.topology));
    const std::vector<Device> before = std::exchange(devices_, {});
    for (const DeviceConfig& device : config_.devices) {
        const auto earlier = std::ranges::find(before, device.name, &Device::name);
        devices_.push_back({.index = static_cast<DeviceIndex>(devices_.size()),
                            .name = device.name,
                            .reads_board = device.has_board() && device.readout->driver->reads_between_runs,
                            .frames = earlier == before.end() ? 0 : earlier->frames});
    }
}

void Standby::step(bool wanted) {
    const Duration passed = running_time_since(stepped_);
    for (Device& device : devices_) {
        if (wanted && !device.reader && now() >= device.due) {
            device.reads_board ? start_reader(device) : keep_process(device);
        }
        if (device.reader) {
            look_at_reader(device, wanted, passed);
        }
        if (!wanted) {
            device.failure.clear();
            device.due = {};
            device.delay = {};
        }
    }
}

void Standby::keep_process(Device& device) {
    KeptDevice& kept = kept_.by_name[device.name];
    if (device.due != Instant() && kept.has_process()) {
        return;
    }
    // The first replacement is made at once. A process that dies again and again must not keep the node busy.
    device.due = now() + std::exchange(device.delay, longer_delay(device.delay));
    try {
        kept.prepare(config_.name, config_.devices[device.index]);
    } catch (const Error& error) {
        log_warning("{}: cannot prepare for the next run: {}", device.name, error.what());
    }
}

void Standby::start_reader(Device& device) {
    device.has_started = false;
    device.stopping = {};
    device.reader = std::make_unique<SupervisedDevice>(
        config_, device.index, waiter_, poison_, kept_, [&device](const runtime::Control& message) {
            if (message.kind == runtime::Control::Kind::ready) {
                device.has_started = true;
                device.reader->send({runtime::Control::Kind::start});
            }
        });
    device.reader->start_between_runs(write_marks_.fd());
}

void Standby::look_at_reader(Device& device, bool wanted, Duration passed) {
    SupervisedDevice& reader = *device.reader;
    if (!reader.over()) {
        reader.look(now(), passed);
    }
    if (!wanted) {
        reader.kill_if_suspended();
        // A reader takes all that has come before it stops, so the next run finds none of it.
        reader.stop();
        device.stopping += device.has_started ? passed : 0ns;
        if (device.stopping > config_.supervision.drain) {
            reader.abort();
        }
    }
    if (!reader.over()) {
        return;
    }
    const monitoring::DeviceStatus status = reader_status(device);
    const bool failed = status.state == monitoring::DeviceState::failed;
    if (failed) {
        log_error("{}: {}", device.name, status.trouble.empty() ? "it did not stop reading" : status.trouble);
    }
    device.reader.reset();
    device.frames += frames_of(status);
    device.failure = status.trouble;
    device.delay = longer_delay(device.delay);
    // A stream that has come to its end stays there until a run opens it again.
    device.due = failed ? now() + device.delay : never;
}

monitoring::DeviceStatus Standby::reader_status(const Device& device) const {
    monitoring::DeviceStatus status = device.reader->status();
    device.reader->memory().read(config_, device.index, status);
    return status;
}

Instant Standby::deadline() const {
    Instant first = never;
    for (const Device& device : devices_) {
        if (device.reader) {
            first = std::min({first, stepped_ + supervision_tick, device.reader->deadline()});
        } else if (device.due > stepped_) {
            first = std::min(first, device.due);
        }
    }
    return first;
}

bool Standby::is_at_rest() const {
    return std::ranges::none_of(devices_, [](const Device& device) { return device.reader != nullptr; });
}

bool Standby::is_settled() const {
    return std::ranges::all_of(devices_, [](const Device& device) {
        return !device.reads_board || device.due != Instant() || (device.reader && device.has_started);
    });
}

void Standby::add_stale(const monitoring::NodeStatus& run) {
    for (std::size_t i = 0; i < run.devices.size(); ++i) {
        const auto device = std::ranges::find(devices_, run.topology.devices[i].name, &Device::name);
        if (device != devices_.end()) {
            device->frames += stale_frames(run.devices[i]);
        }
    }
}

std::vector<monitoring::BetweenRuns> Standby::counts() const {
    std::vector<monitoring::BetweenRuns> all;
    for (const Device& device : devices_) {
        if (device.reads_board) {
            all.push_back({device.name, device.frames, device.failure});
        }
        if (device.reader) {
            const monitoring::DeviceStatus readout = reader_status(device);
            all.back().frames += frames_of(readout);
            all.back().trouble = device.has_started ? readout.trouble : device.failure;
        }
    }
    return all;
}

}  // namespace weir::node
