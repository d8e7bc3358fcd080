#include "monitoring/observer.h"

#include <fmt/core.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <ctime>
#include <filesystem>
#include <fstream>

#include "core/log.h"
#include "core/options/units.h"
#include "monitoring/assessment.h"
#include "monitoring/ledger.h"
#include "monitoring/status.h"

namespace weir::monitoring {
namespace {

class Search {
public:
    Search(const NodeStatus& status, const NodeStatus& before, Duration passed)
        : found(status.devices.size()), status_(status), before_(before), passed_(passed), seen_(found) {
        for (std::size_t device = 0; device < found.size(); ++device) {
            if (is_held_back(device)) {
                follow(device);
            }
        }
    }

    std::vector<bool> found;

private:
    /// A producer whose pool is nearly used up, or that has spent much of its time without credit.
    bool is_held_back(std::size_t device) const {
        const std::optional<ReadoutStatus>& pool = status_.devices[device].readout;
        return pool && pool->in_flight != 0 &&
               (pool->free_slots * 8 <= pool->slots ||
                std::ranges::any_of(status_.topology.edges, [&](const Edge& edge) {
                    return edge.from == device && !edge.lossy() &&
                           port(status_, edge).blocked - port(before_, edge).blocked > passed_ / 3;
                }));
    }

    static const PortStatus& port(const NodeStatus& status, const Edge& edge) {
        return status.devices[edge.from].outputs.at(edge.out_index);
    }

    std::uint64_t deepest_queue(std::size_t device) const {
        std::uint64_t deepest = 0;
        for (const Edge& edge : status_.topology.edges) {
            if (edge.from == device && !edge.lossy()) {
                deepest = std::max(deepest, port(status_, edge).queue_depth);
            }
        }
        return deepest;
    }

    /// Follows the deepest queue downstream. A handle stays open until the end of its chain, so a stage that
    /// has forwarded most of its handles is not the bottleneck.
    void follow(std::size_t device) {
        if (seen_[device]) {
            return;
        }
        seen_[device] = true;
        const std::uint64_t deepest = deepest_queue(device);
        const std::vector<Edge>& edges = status_.topology.edges;
        for (const Edge& edge : edges) {
            if (edge.from != device || edge.lossy() || port(status_, edge).queue_depth != deepest) {
                continue;
            }
            const std::uint64_t sharers = edges_of_socket(status_.topology, edge);
            const bool holds_frames = status_.topology.devices[edge.to].holds_frames;
            const std::uint64_t below = deepest_queue(edge.to);
            if (holds_frames ? is_held_back(edge.to) : below != 0 && 2 * sharers * below >= deepest) {
                follow(edge.to);
            } else if (sharers == 1 || has_open(edge)) {
                found[edge.to] = true;
            }
        }
    }

    /// Among several receivers, one that is alive and has nothing waiting is not the bottleneck.
    bool has_open(const Edge& edge) const {
        const PortStatus& input = status_.devices[edge.to].inputs.at(edge.in_index);
        return input.queue_depth != 0 || edge.pattern == Pattern::push || input.frames == fewest_taken(edge);
    }

    std::uint64_t fewest_taken(const Edge& edge) const {
        std::uint64_t fewest = UINT64_MAX;
        for (const Edge& other : status_.topology.edges) {
            if (other.from == edge.from && other.out_index == edge.out_index) {
                fewest = std::min(fewest, status_.devices[other.to].inputs.at(other.in_index).frames);
            }
        }
        return fewest;
    }

    const NodeStatus& status_;
    const NodeStatus& before_;
    Duration passed_;
    std::vector<bool> seen_;
};

/// For each device, whether it is where a producer's frames pile up. `before` is the status of the same run,
/// taken `passed` earlier.
std::vector<bool> find_bottlenecks(const NodeStatus& status, const NodeStatus& before, Duration passed) {
    return Search(status, before, passed).found;
}

using Level = NodeEvent::Level;

constexpr std::size_t most_events = 100;
/// The minimum times between two log lines on the same subject.
constexpr Duration repeat_interval = 1min;
constexpr Duration burst_interval = 1500ms;
constexpr Duration silence_limit = 5s;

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

/// Everything that the device has received. For a service, messages count as frames.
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

/// Changes whenever anything comes from a readout's board.
std::uint64_t input_of(const DeviceStatus& device) {
    const std::optional<ReadoutStatus>& readout = device.readout;
    return readout ? acquired(*readout) + readout->malformed + readout->skipped_bytes : 0;
}

/// Whether a readout is ready for data. It is not if it reports `trouble`, such as an absent board. Nor is it
/// when short of slots or credit, since it may then be holding its board back.
bool awaits_board(const DeviceStatus& device, const DeviceStatus& before) {
    return device.has_board && device.readout && device.state == DeviceState::running &&
           device.trouble.empty() && device.readout->free_slots > device.readout->slots / 8 &&
           std::ranges::equal(device.outputs, before.outputs, {}, &PortStatus::blocked, &PortStatus::blocked);
}

}  // namespace

void Observer::forget_run() {
    losses_.clear();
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
        follow_silence(status, *last_, time);
    }
    for (std::size_t i = 0; i < devices_.size() && !last_; ++i) {
        // The process may have served earlier runs.
        devices_[i].cpu_time = cpu_time_of(status.devices[i].pid);
    }
    follow_missing(status, last_ ? *last_ : status);
    take_notices(status);
    for (std::size_t i = 0; i < devices_.size(); ++i) {
        status.devices[i].load = devices_[i].load;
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
        // Require two samples in a row, because one may catch a queue at the peak of a burst.
        load.bottleneck = std::exchange(seen.was_suspect, suspects[i]) && suspects[i] && !over;
    }
    for (std::size_t i = 0; i < edge_rates_.size(); ++i) {
        const Edge& edge = status.topology.edges[i];
        // A socket may serve several edges, so use the end with the lower rate.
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

/// A driver may count its drops slightly after their gaps appear, so drops are compared only with the gaps of
/// the previous sample. If the drops are counted first, the result just stays where it was.
void Observer::follow_missing(const NodeStatus& status, const NodeStatus& before) {
    for (std::size_t i = 0; i < devices_.size(); ++i) {
        const std::uint64_t gaps = std::min(source_total(status.devices[i], &SourceCounts::missing_for_good),
                                            source_total(before.devices[i], &SourceCounts::missing));
        const std::uint64_t explained = explained_gaps(status, static_cast<DeviceIndex>(i));
        std::optional<std::uint64_t>& missing = devices_[i].load.missing;
        missing = std::max(missing.value_or(0), gaps - std::min(gaps, explained));
    }
}

void Observer::follow_silence(const NodeStatus& status, const NodeStatus& before, Instant time) {
    for (std::size_t i = 0; i < devices_.size(); ++i) {
        const DeviceStatus& device = status.devices[i];
        const std::string& name = status.topology.devices[i].name;
        Seen& seen = devices_[i];
        const bool has_sent = input_of(device) != input_of(before.devices[i]);
        if (has_sent && std::exchange(seen.silence_told, false)) {
            announce(Level::info, name, "the board sends again");
        }
        const bool is_silent =
            !has_sent && status.state == NodeState::running && awaits_board(device, before.devices[i]);
        seen.silent_for = is_silent ? seen.silent_for + (time - looked_) : 0ns;
        seen.load.silence = seen.silent_for >= silence_limit ? seen.silent_for : 0ns;
        if (seen.load.silence != 0ns && !seen.silence_told && time >= seen.next_silence_warning) {
            announce(Level::warning, name,
                     fmt::format("the board is silent: nothing has come for {}",
                                 duration_text(std::chrono::floor<std::chrono::seconds>(seen.silent_for))));
            seen.silence_told = true;
            seen.next_silence_warning = time + repeat_interval;
        }
    }
}

/// The devices have logged these themselves.
void Observer::take_notices(const NodeStatus& status) {
    for (std::size_t i = 0; i < devices_.size(); ++i) {
        const Notices::Reading& notices = status.devices[i].notices;
        const std::uint64_t fresh = notices.total - std::min(notices.total, devices_[i].notices);
        for (const std::string& text :
             std::span(notices.latest).last(std::min<std::size_t>(fresh, notices.latest.size()))) {
            note(Level::warning, status.topology.devices[i].name, text);
        }
        devices_[i].notices = notices.total;
    }
}

/// A loss is reported when it begins, when a burst of it ends, and once a minute in between. A loss that the
/// user chose is reported only when it begins. Any remainder is reported at the end of the run.
void Observer::tell_losses(const NodeStatus& status, Instant time) {
    for (const Loss& loss : assess(status).losses) {
        const bool chosen = loss.effect == LossEffect::chosen;
        ToldLoss& told = losses_[{loss.device, loss.kind, loss.effect}];
        const bool rises = loss.count > std::exchange(told.peak, std::max(told.peak, loss.count));
        const bool is_steady = std::exchange(told.rose, rises) && rises;
        const bool is_due = told.count == 0 || is_over(status.state) ||
                            (!chosen && time - told.time >= (is_steady ? repeat_interval : burst_interval));
        if (loss.count <= told.count || !is_due) {
            continue;
        }
        // The new total replaces the old event, so that a continuing loss does not push other events out.
        std::erase_if(events_, [&](const NodeEvent& event) {
            return event.device == loss.device && event.text == told.text;
        });
        told.count = loss.count;
        told.time = time;
        told.text = describe(loss).substr(loss.device.size() + 2);
        const Level grave = loss.effect == LossEffect::failed ? Level::error : Level::warning;
        announce(chosen ? Level::info : grave, loss.device, told.text);
    }
}

void Observer::announce(Level level, const std::string& device, const std::string& text) {
    log_line(level == Level::info ? LogLevel::info : LogLevel::warning, device + ": " + text);
    note(level, device, text);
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
    for (const auto& [key, told] : losses_) {
        const auto& [device, kind, effect] = key;
        const std::vector<Topology::Device>& names = status.topology.devices;
        if (const auto named = std::ranges::find(names, device, &Topology::Device::name);
            named != names.end()) {
            status.devices[static_cast<std::size_t>(named - names.begin())].load.peak_losses.push_back(
                {device, kind, told.peak, effect});
        }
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

}  // namespace weir::monitoring
