#include "monitoring/observer.h"

#include <fmt/core.h>
#include <sys/statvfs.h>

#include <ctime>
#include <filesystem>
#include <fstream>

#include "core/units.h"
#include "monitoring/bottleneck.h"
#include "monitoring/ledger.h"
#include "monitoring/sources.h"

namespace weir {
namespace {

using Level = NodeEvent::Level;

constexpr std::size_t most_events = 50;
/// A steady loss must not push all else out of the list.
constexpr Duration loss_interval = 1min;

ByteCount resident_size_of(int pid) {
    ByteCount pages = 0;
    if (pid != 0) {
        std::ifstream(fmt::format("/proc/{}/statm", pid)) >> pages >> pages;
    }
    return pages * page_size;
}

Throughput rate_of(const PortStatus& port, const PortStatus& before, Duration passed) {
    const auto per_second = [passed](std::uint64_t count, std::uint64_t earlier) {
        return static_cast<double>(count - std::min(count, earlier)) / to_seconds(passed);
    };
    return {per_second(port.frames, before.frames), per_second(port.bytes, before.bytes)};
}

/// All that has come to it. For a device without frames, messages count instead.
PortStatus intake_of(const DeviceStatus& device, Role role) {
    if (role == Role::readout && device.readout) {
        return {acquired(*device.readout), device.readout->bytes};
    }
    PortStatus sum;
    for (const PortStatus& input : device.inputs) {
        sum.frames += input.frames;
        sum.bytes += input.bytes;
    }
    for (const ChannelStatus& channel : device.channels) {
        sum.frames += role == Role::service ? channel.messages_rx : 0;
        sum.bytes += role == Role::service ? channel.bytes_rx : 0;
    }
    return sum;
}

}  // namespace

void Observer::forget_run() {
    last_.reset();
    devices_.clear();
    edge_rates_.clear();
}

void Observer::look(NodeStatus status, Instant time) {
    devices_.resize(status.devices.size());
    edge_rates_.resize(status.topology.edges.size());
    if (last_ && time > looked_) {
        measure(status, *last_, time - looked_);
        tell_changes(status, *last_);
    }
    tell_losses(status, time);
    last_ = std::move(status);
    looked_ = time;
}

void Observer::measure(const NodeStatus& status, const NodeStatus& before, Duration passed) {
    const bool over = is_over(status.state);
    const std::vector<bool> suspects = find_bottlenecks(status, before, passed);
    for (std::size_t i = 0; i < devices_.size(); ++i) {
        const DeviceStatus& device = status.devices[i];
        const Topology::Device& named = status.topology.devices[i];
        Seen& seen = devices_[i];
        DeviceLoad& load = seen.load;
        load.rate =
            over ? Throughput()
                 : rate_of(intake_of(device, named.role), intake_of(before.devices[i], named.role), passed);
        const Duration cpu_time = cpu_time_of(device.pid);
        const Duration earlier =
            device.pid == before.devices[i].pid ? std::min(seen.cpu_time, cpu_time) : 0ns;
        seen.cpu_time = cpu_time;
        load.cpu_time += cpu_time - earlier;
        load.cpu = to_seconds(cpu_time - earlier) / to_seconds(passed);
        load.memory = resident_size_of(device.pid);
        // One look may catch a queue at the top of a burst.
        load.bottleneck = std::exchange(seen.was_suspect, suspects[i]) && suspects[i] && !over;
    }
    for (std::size_t i = 0; i < edge_rates_.size(); ++i) {
        const Edge& edge = status.topology.edges[i];
        // A socket may serve several edges, so the end that has fewer tells.
        const Throughput sent = rate_of(status.devices[edge.from].outputs.at(edge.out_index),
                                        before.devices[edge.from].outputs.at(edge.out_index), passed);
        const Throughput taken = rate_of(status.devices[edge.to].inputs.at(edge.in_index),
                                         before.devices[edge.to].inputs.at(edge.in_index), passed);
        edge_rates_[i] = over ? Throughput() : sent.frames < taken.frames ? sent : taken;
    }
}

void Observer::tell_changes(const NodeStatus& status, const NodeStatus& before) {
    for (std::size_t i = 0; i < devices_.size(); ++i) {
        const DeviceStatus& device = status.devices[i];
        const std::string& name = status.topology.devices[i].name;
        if (device.restarts != before.devices[i].restarts) {
            note(Level::warning, name, "restarted: " + device.last_death);
        }
        if (device.trouble != before.devices[i].trouble && device.state != DeviceState::failed) {
            note(device.trouble.empty() ? Level::info : Level::warning, name,
                 device.trouble.empty() ? "works again" : device.trouble);
        }
    }
    for (std::size_t i = before.errors.size(); i < status.errors.size(); ++i) {
        note(Level::error, "", status.errors[i]);
    }
}

void Observer::tell_losses(const NodeStatus& status, Instant time) {
    const Ledger ledger = make_ledger(status);
    for (std::size_t i = 0; i < devices_.size(); ++i) {
        Seen& seen = devices_[i];
        if (time < seen.quiet_until && !is_over(status.state)) {
            continue;
        }
        const auto tell = [&](std::uint64_t count, std::uint64_t& told, std::string_view what) {
            if (count > told) {
                note(Level::warning, status.topology.devices[i].name,
                     fmt::format("{} {}", count_text(count - std::exchange(told, count)), what));
                seen.quiet_until = time + loss_interval;
            }
        };
        std::uint64_t missing = 0;
        if (const std::optional<ReadoutStatus>& readout = status.devices[i].readout) {
            for (const NamedSource& source : readout->sources) {
                missing += has_sequence(source.counts) ? source.counts.missing_for_good : 0;
            }
        }
        tell(missing, seen.missing, "frames never came from the board");
        tell(ledger.devices[i].unwanted_drops(), seen.dropped, "frames were dropped");
    }
}

void Observer::note(Level level, std::string device, std::string text) {
    if (events_.size() == most_events) {
        events_.erase(events_.begin());
    }
    events_.push_back({wall_time(), level, std::move(device), std::move(text)});
}

void Observer::complete(NodeStatus& status) const {
    for (std::size_t i = 0; i < std::min(devices_.size(), status.devices.size()); ++i) {
        status.devices[i].load = devices_[i].load;
    }
    status.edge_rates = edge_rates_;
    status.events = events_;
}

Duration cpu_time_of(int pid) {
    clockid_t clock{};
    timespec time{};
    const bool known =
        pid != 0 && ::clock_getcpuclockid(pid, &clock) == 0 && ::clock_gettime(clock, &time) == 0;
    return known ? std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec) : 0ns;
}

void measure_disks(NodeStatus& status) {
    for (DeviceStatus& device : status.devices) {
        for (DiskStatus& disk : device.disks) {
            struct statvfs space {};
            // Before the first run the directory may not exist.
            std::filesystem::path path = disk.directory;
            while (::statvfs(path.c_str(), &space) != 0 && errno == ENOENT && path.has_relative_path()) {
                path = path.parent_path();
            }
            disk.free = space.f_bavail * space.f_frsize;
            disk.size = space.f_blocks * space.f_frsize;
        }
    }
}

}  // namespace weir
