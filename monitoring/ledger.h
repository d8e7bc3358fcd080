#pragma once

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
    /// Every reason that can apply to the device, even with no frames.
    std::vector<Drops> dropped;

    std::uint64_t total_dropped() const;
    /// The drops other than those `by_choice`.
    std::uint64_t unwanted_drops() const;
};

/// Where every frame of a run went, and whether the counts of different processes agree on it.
struct Ledger {
    std::vector<Account> streams;
    std::vector<Account> copies;
    /// In the order of the topology.
    std::vector<DeviceFlow> devices;
    /// A sentence for each sum that is wrong.
    std::vector<std::string> imbalances;

    bool balanced() const { return imbalances.empty(); }
};

/// All that a readout took from its board.
std::uint64_t acquired(const ReadoutStatus& readout);

/// Counter pages are not read atomically, so sums across two pages are checked only after the run.
Ledger make_ledger(const NodeStatus& status);

}  // namespace weir::monitoring
