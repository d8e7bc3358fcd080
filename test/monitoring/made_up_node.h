#pragma once

#include "monitoring/status.h"

namespace weir {

using namespace monitoring;

/// Builds the status of a complete run.
struct MadeUpNode {
    NodeStatus status{.node = "lab", .run = 7, .state = NodeState::finished, .complete = true, .elapsed = 2s};

    DeviceIndex add(const std::string& name, Role role) {
        status.topology.devices.push_back({name, role});
        DeviceStatus& device = status.devices.emplace_back();
        device.type = role == Role::readout ? "readout" : role == Role::stage ? "filter" : "recorder";
        device.state = DeviceState::finished;
        if (role == Role::readout) {
            device.readout.emplace();
        }
        return static_cast<DeviceIndex>(status.devices.size() - 1);
    }

    EdgeIndex link(DeviceIndex from, DeviceIndex to, std::uint16_t lane = 0,
                   WhenFull when_full = WhenFull::block) {
        status.topology.edges.push_back({.from = from, .to = to, .lane = lane, .when_full = when_full});
        return static_cast<EdgeIndex>(status.topology.edges.size() - 1);
    }

    void publish(DeviceIndex index, std::uint64_t frames) {
        readout(index).sources.resize(1, {status.topology.devices[index].name});
        readout(index).sources[0].counts.frames += frames;
        readout(index).published += frames;
    }

    DeviceStatus& device(DeviceIndex index) { return status.devices[index]; }
    ReadoutStatus& readout(DeviceIndex index) { return *device(index).readout; }
};

inline std::uint64_t& cell(Tally& tally, EdgeIndex edge, Fate fate) {
    tally.resize(std::max<std::size_t>(tally.size(), edge + 1U));
    return tally[edge][static_cast<std::size_t>(fate)];
}

/// A board pushes 100 frames to two filters, which keep 70 for one disk. Beside that, a lossy link copies
/// them to a stage before a viewer.
struct BusyNode : MadeUpNode {
    DeviceIndex board = add("board", Role::readout);
    DeviceIndex left = add("left", Role::stage);
    DeviceIndex right = add("right", Role::stage);
    DeviceIndex disk = add("disk", Role::sink);
    DeviceIndex thin = add("thin", Role::stage);
    DeviceIndex viewer = add("viewer", Role::sink);
    EdgeIndex to_left = link(board, left);
    EdgeIndex to_right = link(board, right);
    EdgeIndex left_to_disk = link(left, disk);
    EdgeIndex right_to_disk = link(right, disk);
    EdgeIndex to_thin = link(board, thin, 1, WhenFull::drop_newest);
    EdgeIndex to_viewer = link(thin, viewer);
    Tally& stream = readout(board).tally;
    Tally& copies = device(board).copies;

    BusyNode() {
        publish(board, 100);
        readout(board).bytes = 102400;
        cell(stream, to_left, Fate::forwarded) = 40;
        cell(stream, to_left, Fate::filtered) = 20;
        cell(stream, to_right, Fate::forwarded) = 30;
        cell(stream, to_right, Fate::filtered) = 10;
        cell(stream, left_to_disk, Fate::delivered) = 40;
        cell(stream, right_to_disk, Fate::delivered) = 30;
        device(disk).held = 70;
        cell(stream, to_thin, Fate::offered) = 100;
        cell(copies, to_thin, Fate::queue_full) = 75;
        cell(copies, to_thin, Fate::filtered) = 20;
        cell(copies, to_thin, Fate::forwarded) = 5;
        cell(copies, to_viewer, Fate::delivered) = 5;
        device(viewer).held = 5;
    }

    /// Makes it a moment in the middle of the run.
    void keep_running() {
        status.state = NodeState::running;
        status.complete = false;
        for (DeviceStatus& each : status.devices) {
            each.state = DeviceState::running;
            each.pid = 4242;
        }
    }
};

}  // namespace weir
