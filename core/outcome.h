#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/topology.h"

namespace weir {

/// What became of a frame that went along an edge.
enum class Fate : std::uint8_t {
    /// The receiver stored it, or is the end of its branch.
    delivered,
    /// The receiver sent it down each of its own lanes, whose edges have their own outcomes.
    forwarded,
    filtered,
    dead_lettered,
    /// The edge is lossy and took the frame over. Its further fate is in the sender's tally of copies.
    offered,
    /// A lossy edge had no room for it, or a subscriber of the gateway that published it.
    queue_full,
    /// The receiver had failed for good; or, on a lossy edge, was dead or too late at the end of the run.
    receiver_gone,
    /// Not a fate but a mark beside one: the receiver found the frame's checksum wrong.
    corrupt,
    /// A gateway published it, and nobody had subscribed.
    no_subscriber,
    /// A process upstream died, so this handle no longer counts. It never reaches a tally.
    voided,
    /// The receiver cannot store the handle's last frames for now, and the sender must give them to another.
    /// Only a blocking edge takes it, and it never reaches a tally.
    returned,
};
inline constexpr std::size_t tallied_fates = 9;

/// Some of a handle's frames, and their fate on one edge at or below the link that carried the handle.
struct Outcome {
    std::uint32_t count;
    EdgeIndex edge;
    Fate fate;
};

/// What a stage that holds frames did with one of them.
enum class ReleaseReason : std::uint8_t {
    /// It went into a frame of the stage's own stream.
    combined,
    /// It went on as it was.
    passed,
    /// It was not wanted.
    filtered,
    /// The stage had its like already.
    repeated,
    // The rest are drops.
    /// What it belongs to had been decided.
    late,
    /// There was no room to keep it until it could be decided.
    evicted,
    /// It does not fit what the stage was told to expect.
    malformed,
};

/// The account of a stage that holds frames, all from one commit.
struct HoldingCounts {
    /// Counted from the keys.
    std::uint64_t taken = 0;
    std::uint64_t waiting = 0;
    std::array<std::uint64_t, 7> uses{};

    std::uint64_t count(ReleaseReason use) const { return uses[static_cast<std::size_t>(use)]; }
};

/// Frames by fate, for one edge.
using FateCounts = std::array<std::uint64_t, tallied_fates>;
/// The outcomes that have come back to one producer, by edge.
using Tally = std::vector<FateCounts>;

}  // namespace weir

// Questions about the paths that frames take through a node.

namespace weir {

/// The devices that `from` reaches over links that block, each once. With `through_holders` false, a path
/// ends at the first stage that holds frames.
std::vector<DeviceIndex> devices_behind(const Topology& topology, DeviceIndex from, bool through_holders);

/// Whether every frame that reaches the device has crossed a lossy link. The user has then chosen that it may
/// miss frames, and nothing waits for it.
bool is_on_lossy_branch(const Topology& topology, DeviceIndex device);

/// The frames in a tally that were lost because the receiver of a link that blocks had failed for good.
std::uint64_t count_abandoned(const Topology& topology, const Tally& tally);

}  // namespace weir
