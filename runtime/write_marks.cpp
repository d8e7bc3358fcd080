#include "runtime/write_marks.h"

#include <algorithm>

#include "core/checksums.h"
#include "core/outcome.h"

namespace weir::runtime {
namespace {

std::vector<DeviceIndex> ends_behind(const Topology& topology, DeviceIndex from, bool through_holders) {
    std::vector<DeviceIndex> devices = devices_behind(topology, from, through_holders);
    std::erase_if(devices, [&](DeviceIndex device) {
        return topology.devices[device].role != Role::sink && !topology.devices[device].holds_frames;
    });
    return devices;
}

}  // namespace

WriteMarks::Group WriteMarks::group_of(std::string_view node) {
    return static_cast<Group>(crc32c(text_bytes(node)) % groups);
}

ByteCount WriteMarks::memory_size(const Topology& topology) {
    return std::max<std::size_t>(topology.devices.size(), 1) * sizeof(DeviceMarks);
}

WriteMarks::WriteMarks(ByteSpan memory, const Topology& topology, DeviceIndex self)
    : topology_(topology),
      self_(self),
      marks_(reinterpret_cast<DeviceMarks*>(memory.data()), topology.devices.size()),
      nearest_(ends_behind(topology, self, false)),
      behind_(ends_behind(topology, self, true)) {
    for (std::size_t index = 0; index < topology.devices.size(); ++index) {
        const auto device = static_cast<DeviceIndex>(index);
        if (topology.devices[device].role == Role::readout &&
            std::ranges::count(devices_behind(topology, device, true), self) != 0) {
            readouts_in_front_.push_back(device);
        }
    }
}

Instant WriteMarks::read_unwritten(DeviceIndex device, Group group) const {
    const Instant since = marks_[device].unwritten_since[group].load();
    return since == Instant{} ? never : since;
}

/// Whether a running holder may have unwritten frames that it got from a stage which has finished since.
bool WriteMarks::holds_from_finished() const {
    Instant last_finished{};
    Instant earliest_held = never;
    for (const DeviceIndex device : behind_) {
        if (has_finished(device)) {
            last_finished = std::max(last_finished, marks_[device].finished.load());
        } else {
            earliest_held = std::min(earliest_held, read_unwritten(device, all_groups));
        }
    }
    return earliest_held <= last_finished;
}

Instant WriteMarks::written_before(Group group) const {
    Instant time = never;
    for (const DeviceIndex device : nearest_) {
        // A stage that has finished cannot move its marks, so they stand until its last frames are written.
        if (!has_finished(device) || holds_from_finished()) {
            time = std::min(
                time, read_unwritten(device, topology_.devices[device].holds_frames ? group : all_groups));
        }
    }
    return time;
}

Instant WriteMarks::last_loss() const {
    Instant time{};
    for (const DeviceIndex device : behind_) {
        time = std::max(time, marks_[device].last_loss.load());
    }
    return time;
}

Instant WriteMarks::synced() const {
    Instant time = never;
    for (const DeviceIndex device : behind_) {
        if (topology_.devices[device].role == Role::sink) {
            time = std::min(time, marks_[device].synced.load());
        }
    }
    return time;
}

bool WriteMarks::are_read() const {
    return std::ranges::any_of(readouts_in_front_,
                               [this](DeviceIndex device) { return marks_[device].reads.load() != 0; });
}

Instant WriteMarks::unwritten_since(Group group) const {
    return read_unwritten(self_, group);
}

void WriteMarks::show_unwritten_since(Group group, Instant time) {
    if (time != unwritten_since(group)) {
        own().unwritten_since[group].store(time == never ? Instant{} : time);
    }
}

Instant WriteMarks::sync_wanted() const {
    Instant time{};
    for (const DeviceIndex device : readouts_in_front_) {
        time = std::max(time, marks_[device].sync_wanted.load());
    }
    return time;
}

void WriteMarks::close() {
    if (!has_finished(self_) && unwritten_since(all_groups) != never) {
        show_loss(now());
    }
    show_finished();
    show_synced(never);
}

}  // namespace weir::runtime
