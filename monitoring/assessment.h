#pragma once

#include "core/losses.h"
#include "monitoring/ledger.h"
#include "monitoring/status.h"

namespace weir::monitoring {

/// The quality of the run so far, and its losses. Every view takes them from here.
Assessment assess(const NodeStatus& status);

/// The row that a device's own counter stands for, or nullptr.
const LossKind* kind_of(const CounterReading& counter);

/// Each kind of loss that one device can have, also where its count is 0.
std::vector<Loss> possible_losses(const NodeStatus& status, const Ledger& ledger, DeviceIndex device);

/// How many of the frames that a readout's sources lack are counted under another kind, since this host
/// dropped them. It is an estimate where datagrams hold varying numbers of frames.
std::uint64_t explained_gaps(const NodeStatus& status, DeviceIndex device);

/// The words that `fail_on` takes: `dropped`, each kind of loss, and `resets`.
std::vector<std::string_view> fail_on_words();

/// Why the run ends with status 1, a line for each reason: its errors, a ledger that does not balance, and
/// the counts that `fail_on` names.
std::vector<std::string> failures(const NodeStatus& status);

}  // namespace weir::monitoring
