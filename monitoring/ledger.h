#pragma once

#include <array>

#include "monitoring/status.h"

namespace weir::monitoring {

/// Frames that went no further than one device, for one reason.
struct Undelivered {
    DeviceIndex device = 0;
    /// "filtered", "dead_lettered", or why they were dropped.
    std::string_view reason;
    std::uint64_t frames = 0;
};

/// One lane of one sender, and what became of the frames that went down it.
struct Branch {
    DeviceIndex from = 0;
    std::vector<DeviceIndex> to;
    /// The sender's count. The fields below are the outcomes that came back, and must add up to it.
    std::uint64_t sent = 0;
    std::uint64_t delivered = 0;
    /// These frames continue in the receivers' own branches.
    std::uint64_t forwarded = 0;
    /// These frames went to a lossy edge, and continue in the account of the sender's copies.
    std::uint64_t offered = 0;
    std::uint64_t in_flight = 0;
    std::vector<Undelivered> losses;
};

/// The branches below a readout's stream, or below the copies on one device's lossy edges.
struct Account {
    DeviceIndex device = 0;
    std::vector<Branch> branches;
};

struct Drops {
    std::string_view reason;
    std::uint64_t frames = 0;
    /// The drops on links that the user made lossy. They do not fail a run.
    std::uint64_t by_choice = 0;
};

/// One device's part in all accounts.
struct DeviceFlow {
    /// Without the frames that a lossy edge dropped on their way here.
    std::uint64_t frames_in = 0;
    std::uint64_t frames_out = 0;
    std::uint64_t delivered = 0;
    std::uint64_t filtered = 0;
    std::uint64_t dead_lettered = 0;
    std::uint64_t corrupt = 0;
    /// Set for a stage that hits reach: those that it chose to leave out, and those that came too late.
    std::optional<std::uint64_t> hits_cut;
    std::uint64_t hits_late = 0;
    /// Every reason that can apply to the device, even with no frames.
    std::vector<Drops> dropped;

    std::uint64_t total_dropped() const;
    /// The drops other than those `by_choice`.
    std::uint64_t unwanted_drops() const;
};

/// What became of the hits on their way to one end of a branch. The first three counts add up to the others.
struct HitBranch {
    /// Several devices if they share the hits, as behind `push`.
    std::vector<DeviceIndex> to;

    std::uint64_t decoded = 0;
    /// They came into the node as tables.
    std::uint64_t received = 0;
    /// They went along two ways that meet again, or along a lossy link once more after a restart.
    std::uint64_t copied = 0;

    std::uint64_t stored = 0;
    std::uint64_t cut = 0;
    std::uint64_t late = 0;
    /// They left the node on a link whose peer confirms nothing.
    std::uint64_t sent = 0;
    /// They were in frames that the table of losses lists. During a run, this includes the hits that are in
    /// flight on a link or in a stage that has dropped frames.
    std::uint64_t dropped = 0;
    /// They were copies of hits that a holding stage already had.
    std::uint64_t repeated = 0;
    std::uint64_t in_flight = 0;

    /// The counts above with their names, in the same order.
    std::array<std::pair<std::string_view, std::uint64_t>, 10> counts() const;
};

/// The names of the branch's ends, joined by commas.
std::string ends_label(const Topology& topology, const HitBranch& branch);

/// Where every frame of a run went, and whether the counts of different processes agree on it.
struct Ledger {
    std::vector<Account> streams;
    std::vector<Account> copies;
    /// In the order of the topology.
    std::vector<DeviceFlow> devices;
    /// Empty in a node without tables.
    std::vector<HitBranch> hits;
    /// A sentence for each sum that is wrong.
    std::vector<std::string> imbalances;

    bool balanced() const { return imbalances.empty(); }
};

/// All that a readout took from its board.
std::uint64_t acquired(const ReadoutStatus& readout);

/// The part of make_ledger() that follows the hits. `total` is the sum of the node's tallies.
void audit_hits(const NodeStatus& status, const Tally& total, Ledger& ledger);

/// Counter pages are not read atomically, so sums across two pages are checked only after the run.
Ledger make_ledger(const NodeStatus& status);

}  // namespace weir::monitoring
