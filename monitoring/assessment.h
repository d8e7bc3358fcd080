#pragma once

#include "core/losses.h"
#include "monitoring/ledger.h"
#include "monitoring/status.h"

namespace weir::monitoring {

/// The quality of the run so far, and its losses. Every view uses this function.
Assessment assess(const NodeStatus& status);

/// The kind of loss that a device's own counter counts, or nullptr.
const LossKind* kind_of(const CounterReading& counter);

/// Every kind of loss that one device can have, including those with a count of 0.
std::vector<Loss> possible_losses(const NodeStatus& status, const Ledger& ledger, DeviceIndex device);

/// How many of a readout's missing frames this host dropped, and so counted as another kind of loss. It is an
/// estimate if datagrams hold varying numbers of frames.
std::uint64_t explained_gaps(const NodeStatus& status, DeviceIndex device);

/// The words that `fail_on` takes: `dropped`, each kind of loss, and `resets`.
std::vector<std::string_view> fail_on_words();

/// Why the run ends with status 1, a line for each reason: its errors, a ledger that does not balance, and
/// the counts that `fail_on` names.
std::vector<std::string> failures(const NodeStatus& status);

}  // namespace weir::monitoring
