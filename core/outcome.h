#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/topology.h"

namespace weir {

/// What happened to a frame that was sent along an edge.
enum class Fate : std::uint8_t {
    /// The receiver stored it, or is the end of its branch.
    delivered,
    /// The receiver sent it on along each of its own lanes. Those edges report their own outcomes.
    forwarded,
    filtered,
    dead_lettered,
    /// A lossy edge accepted the frame. The sender's tally of copies records what happens next.
    offered,
    /// The queue was full on a lossy edge, or for a subscriber of a publishing gateway.
    queue_full,
    /// The receiver had failed permanently. On a lossy edge: it was dead, or too slow at the end of the run.
    receiver_gone,
    /// The receiver found the frame's checksum wrong. This is reported in addition to the frame's fate.
    corrupt,
    /// A gateway published it, and nobody had subscribed.
    no_subscriber,
    /// These two count hits and not frames, in addition to the frames' fates: those that the receiver stored
    /// or sent on, and those that it chose to leave out.
    hits_kept,
    hits_cut,
    /// An upstream process died, so this handle no longer counts. This fate is never tallied.
    voided,
    /// The receiver cannot store the handle's last frames for now, so the sender must send them elsewhere.
    /// Only a blocking edge accepts this fate, and it is never tallied.
    returned,
};
inline constexpr std::size_t tallied_fates = 11;

/// Whether each frame has exactly one fate of this sort on an edge, so that their counts add up.
constexpr bool is_exclusive(Fate fate) {
    return fate != Fate::corrupt && fate != Fate::hits_kept && fate != Fate::hits_cut;
}

/// The fate of `count` of a handle's frames on one edge: the link that carried the handle, or one downstream.
struct Outcome {
    std::uint32_t count;
    EdgeIndex edge;
    Fate fate;
};

/// Why a holding stage released a frame.
enum class ReleaseReason : std::uint8_t {
    /// The stage merged the frame into one of its own output frames.
    combined,
    /// The stage forwarded the frame unchanged.
    passed,
    filtered,
    /// The stage already had an equal frame.
    repeated,
    /// The stage had already finished what the frame belongs to. This and the reasons below are drops.
    late,
    /// The buffer had no room to keep the frame long enough.
    evicted,
    /// The frame does not match the stage's configuration.
    malformed,
};

/// A holding stage's frame counts, all from the same commit.
struct HoldingCounts {
    /// Derived from the keys of the frames taken.
    std::uint64_t taken = 0;
    std::uint64_t waiting = 0;
    std::array<std::uint64_t, 7> uses{};
    /// The hits in the frames taken, without those of frames that another branch had brought.
    std::uint64_t hits = 0;

    std::uint64_t count(ReleaseReason use) const { return uses[static_cast<std::size_t>(use)]; }
};

/// Frames by fate, for one edge.
using FateCounts = std::array<std::uint64_t, tallied_fates>;
/// The outcomes that have come back to one producer, by edge.
using Tally = std::vector<FateCounts>;

}  // namespace weir

// Queries about the paths that frames take through a node.

namespace weir {

/// The devices that `from` reaches over blocking links, each listed once. If `through_holders` is false, a
/// path ends at the first holding stage.
std::vector<DeviceIndex> devices_behind(const Topology& topology, DeviceIndex from, bool through_holders);

/// Whether every path to the device crosses a lossy link. If so, the user has accepted that it may miss
/// frames, and nothing waits for it.
bool is_on_lossy_branch(const Topology& topology, DeviceIndex device);

/// Counts the frames lost because the receiver of a blocking link had failed permanently.
std::uint64_t count_abandoned(const Topology& topology, const Tally& tally);

}  // namespace weir
