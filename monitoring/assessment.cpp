#include "monitoring/assessment.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/options/units.h"
#include "core/outcome.h"
#include "monitoring/status.h"

namespace weir::monitoring {
namespace {

using enum LossEffect;

std::uint64_t counter_of(const DeviceStatus& device, std::string_view name) {
    const auto found = std::ranges::find(device.counters, name, &CounterReading::name);
    return found != device.counters.end() ? found->value : 0;
}

/// Whether a readout will take nothing more from its board.
bool has_ended(const NodeStatus& status, const DeviceStatus& device) {
    return is_over(status.state) || device.state == DeviceState::draining ||
           device.state == DeviceState::finished || device.state == DeviceState::failed;
}

/// Estimates the frames in `amount` units of input, given that `pieces` units held `frames` frames.
double frames_in(std::uint64_t amount, std::uint64_t frames, std::uint64_t pieces) {
    const double each = pieces != 0 ? static_cast<double>(frames) / static_cast<double>(pieces) : 1;
    return static_cast<double>(amount) * each;
}

/// The frames in what a readout's driver has dropped.
double frames_dropped_by_driver(const DeviceStatus& device, const ReadoutStatus& readout) {
    std::uint64_t datagrams = 0;
    std::uint64_t bytes = 0;
    for (const CounterReading& counter : device.counters) {
        if (const LossKind* kind = kind_of(counter);
            kind != nullptr && kind->origin == LossKind::Origin::intake_counter) {
            (kind->unit == "bytes" ? bytes : datagrams) += counter.value;
        }
    }
    // Drops after the last received datagram have left no gap.
    datagrams -= std::min(datagrams, counter_of(device, "trailing_drops"));
    // The driver also counts the datagrams that came during a pause.
    const std::uint64_t frames = acquired(readout) + counter_of(device, "paused_frames");
    return frames_in(datagrams, frames, counter_of(device, "datagrams")) +
           frames_in(bytes, readout.published, readout.bytes);
}

/// The frames in the messages that were dropped at the sockets from which a readout receives.
double frames_dropped_by_sockets(const NodeStatus& status, DeviceIndex server, const ReadoutStatus& readout) {
    std::uint64_t dropped = 0;
    std::uint64_t received = 0;
    for (const DeviceStatus& owner : status.devices) {
        for (const ChannelStatus& channel : owner.channels) {
            if (channel.server != server || !channel.receives) {
                continue;
            }
            received += channel.messages_rx;
            for (const auto& [reason, messages] : channel.dropped) {
                dropped += reason == "oversized" || reason == "queue_full" ? messages : 0;
            }
        }
    }
    return frames_in(dropped, acquired(readout), received);
}

std::uint64_t missing_frames(const NodeStatus& status, DeviceIndex index) {
    const DeviceStatus& device = status.devices[index];
    const bool ended = has_ended(status, device);
    if (!ended && device.load.missing) {
        return *device.load.missing;
    }
    // Until the end, a frame that may still come late is not missing.
    const std::uint64_t gaps =
        source_total(device, ended ? &SourceCounts::missing : &SourceCounts::missing_for_good);
    return gaps - std::min(gaps, explained_gaps(status, index));
}

/// This is known only at the end of a run that did start.
bool got_nothing(const NodeStatus& status, const DeviceStatus& device, const ReadoutStatus& readout) {
    const bool lost_some = std::ranges::any_of(device.counters, [](const CounterReading& counter) {
        return counter.value != 0 && kind_of(counter) != nullptr;
    });
    return status.elapsed != Duration::zero() && has_ended(status, device) && !lost_some &&
           acquired(readout) + readout.malformed + readout.skipped_bytes == 0;
}

/// Whether only lossy links lead to a device.
bool gets_only_copies(const Topology& topology, DeviceIndex device) {
    const auto leads_here = [device](const Edge& edge) { return edge.to == device; };
    return std::ranges::any_of(topology.edges, leads_here) &&
           std::ranges::all_of(topology.edges,
                               [&](const Edge& edge) { return !leads_here(edge) || edge.lossy(); });
}

/// How many of a producer's in-flight frames are already stored at every end of its branches. A handle stays
/// in flight until its last frame is stored. The result is 0 if another producer has frames in flight to the
/// same devices, because the stored frames cannot then be attributed.
std::uint64_t stored_ahead(const NodeStatus& status, const Ledger& ledger, DeviceIndex producer) {
    const Topology& topology = status.topology;
    const std::vector<DeviceIndex> behind = devices_behind(topology, producer, false);
    for (std::size_t other = 0; other < status.devices.size(); ++other) {
        const std::optional<ReadoutStatus>& readout = status.devices[other].readout;
        if (other != producer && readout && readout->in_flight != 0 &&
            std::ranges::find_first_of(
                behind, devices_behind(topology, static_cast<DeviceIndex>(other), false)) != behind.end()) {
            return 0;
        }
    }
    std::optional<std::uint64_t> least;
    for (const DeviceIndex end : behind) {
        if (topology.devices[end].role == Role::sink || topology.devices[end].holds_frames) {
            const std::uint64_t held = status.devices[end].held;
            least =
                std::min(least.value_or(UINT64_MAX), held - std::min(held, ledger.devices[end].delivered));
        }
    }
    return least.value_or(0);
}

/// The frames for which a readout or holding stage was still responsible when it was given up.
std::uint64_t abandoned_frames(const NodeStatus& status, const Ledger& ledger, DeviceIndex index) {
    const DeviceStatus& device = status.devices[index];
    const bool cut_short = is_over(status.state) && !status.complete;
    const bool has_failed = cut_short || device.state == DeviceState::failed;
    const std::uint64_t waiting = device.holding_counts && has_failed ? device.holding_counts->waiting : 0;
    // Until the end, the receivers of a producer that has failed may still store what it sent.
    const std::uint64_t in_flight = cut_short ? device.readout->in_flight : 0;
    return waiting +
           (in_flight == 0 ? 0 : in_flight - std::min(in_flight, stored_ahead(status, ledger, index)));
}

/// Gathers the entries of one device.
class DeviceLosses {
public:
    DeviceLosses(const NodeStatus& status, DeviceIndex index)
        : status_(status), index_(index), device_(status.devices[index]) {}

    std::vector<Loss> gather(const Ledger& ledger) && {
        for (const CounterReading& counter : device_.counters) {
            if (const LossKind* kind = kind_of(counter)) {
                add(kind->name, kind->effect, counter.value);
            }
        }
        add_flow(ledger.devices[index_]);
        if (device_.readout) {
            add("abandoned", failed, abandoned_frames(status_, ledger, index_));
        }
        if (device_.holding_counts) {
            add("repeated", chosen, device_.holding_counts->count(ReleaseReason::repeated));
        } else if (device_.readout) {
            add_readout(*device_.readout);
        }
        for (const ChannelStatus& channel : device_.channels) {
            add_channel(channel);
        }
        if (!gets_only_copies(status_.topology, index_)) {
            add("channel_restarts", failed, device_.channel_restarts);
        }
        return std::move(losses_);
    }

private:
    void add(std::string_view kind, LossEffect effect, std::uint64_t count) {
        const auto same = std::ranges::find_if(
            losses_, [&](const Loss& loss) { return loss.kind == kind && loss.effect == effect; });
        if (same != losses_.end()) {
            same->count += count;
        } else if (count != 0 || find_loss_kind(kind, effect) != nullptr) {
            losses_.push_back({status_.topology.devices[index_].name, std::string(kind), count, effect});
        }
    }

    void add_flow(const DeviceFlow& flow) {
        const Role role = status_.topology.devices[index_].role;
        // A sink that is given up may have stored a part of the handles that it never completed.
        const bool sink_failed = role == Role::sink && device_.state == DeviceState::failed;
        const std::uint64_t stored = sink_failed ? device_.held - std::min(device_.held, flow.delivered) : 0;
        for (const Drops& drops : flow.dropped) {
            const std::uint64_t lost = drops.frames - drops.by_choice;
            add(drops.reason, failed, lost - (drops.reason == "receiver_gone" ? std::min(lost, stored) : 0));
            add(drops.reason, chosen, drops.by_choice);
        }
        if (role == Role::stage || role == Role::sink) {
            add("dead_lettered", failed, flow.dead_lettered);
            add("corrupt", degraded, flow.corrupt);
            add("filtered", chosen, flow.filtered);
        }
        // A holding stage has a counter of that name.
        if (flow.hits_cut && !device_.holding_counts) {
            add("cut", chosen, *flow.hits_cut);
        }
        if (flow.hits_late != 0) {
            add("late", failed, flow.hits_late);
        }
    }

    void add_readout(const ReadoutStatus& readout) {
        add("missing", degraded, missing_frames(status_, index_));
        add("malformed", degraded, readout.malformed);
        add("skipped_bytes", degraded, readout.skipped_bytes);
        add("interruptions", degraded, readout.interruptions);
        if (device_.has_board) {
            add("no_data", degraded, got_nothing(status_, device_, readout) ? 1 : 0);
        }
    }

    void add_channel(const ChannelStatus& channel) {
        using enum ChannelStatus::Delivery;
        const bool may_drop =
            channel.delivery == optional || gets_only_copies(status_.topology, channel.server);
        const bool publishes_frames =
            channel.type == "pub" && status_.devices[channel.server].sends_unconfirmed;
        for (const auto& [reason, messages] : channel.dropped) {
            if (publishes_frames && (reason == "peer_gone" || reason == "queue_full")) {
                // The ledger already counts these as frames, at the gateway.
                continue;
            }
            if (reason == "peer_gone") {
                add(reason, may_drop ? chosen : failed, channel.delivery == in_ledger ? 0 : messages);
            } else if (reason == "queue_full") {
                // A socket that must not drop waits instead.
                add(reason, chosen, messages);
            } else if (reason != "own") {
                add(reason, reason == "malformed" ? degraded : failed, messages);
            }
        }
    }

    const NodeStatus& status_;
    DeviceIndex index_;
    const DeviceStatus& device_;
    std::vector<Loss> losses_;
};

/// The word of `fail_on` that makes this loss fail the run, or nothing.
std::string_view failing_word(const FailOn& fail_on, const DeviceStatus& device, const Loss& loss) {
    const LossKind* const kind = find_loss_kind(loss.kind, loss.effect);
    if (fail_on.has(loss.kind)) {
        return loss.kind;
    }
    // Dead-lettered frames still exist, and have their own word in `fail_on`.
    if (fail_on.has("dropped") && loss.effect == failed && loss.kind != "dead_lettered") {
        return "dropped";
    }
    // A user who fails the run on `missing` means every gap, whatever caused it.
    const bool made_gaps = kind != nullptr && kind->origin == LossKind::Origin::intake_counter &&
                           source_total(device, &SourceCounts::missing_for_good) != 0;
    return made_gaps && fail_on.has("missing") ? "missing" : "";
}

std::string failure_text(const Loss& loss, std::string_view word) {
    const LossKind* const kind = find_loss_kind(loss.kind, loss.effect);
    const bool is_drop = word == "dropped" && kind != nullptr && kind->unit.starts_with("frames");
    return fmt::format("{}: {} {}{} (fail_on: {})", loss.device, count_text(loss.count),
                       is_drop ? "dropped as " : "", loss.kind, word);
}

}  // namespace

const LossKind* kind_of(const CounterReading& counter) {
    const std::span<const LossKind> kinds = loss_kinds();
    const auto found = std::ranges::find_if(kinds, [&](const LossKind& kind) {
        return kind.origin != LossKind::Origin::accounts && kind.name == counter.name;
    });
    return found != kinds.end() && counter.kind == CounterKind::counter ? &*found : nullptr;
}

std::vector<Loss> possible_losses(const NodeStatus& status, const Ledger& ledger, DeviceIndex device) {
    return DeviceLosses(status, device).gather(ledger);
}

std::uint64_t explained_gaps(const NodeStatus& status, DeviceIndex device) {
    const std::optional<ReadoutStatus>& readout = status.devices[device].readout;
    if (!readout || readout->sources.empty()) {
        return 0;
    }
    // In a byte stream, a frame that is too large is passed over without showing its source.
    std::uint64_t unseen = acquired(*readout);
    for (const NamedSource& source : readout->sources) {
        unseen -= std::min(unseen, source.counts.frames);
    }
    const double dropped = frames_dropped_by_driver(status.devices[device], *readout) +
                           frames_dropped_by_sockets(status, device, *readout);
    return std::min(unseen, readout->too_large) + static_cast<std::uint64_t>(std::llround(dropped));
}

Assessment assess(const NodeStatus& status) {
    const Ledger ledger = make_ledger(status);
    Assessment result;
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        for (const Loss& loss : possible_losses(status, ledger, static_cast<DeviceIndex>(i))) {
            result.add(loss);
        }
    }
    if (!status.errors.empty() || !ledger.balanced()) {
        result.quality = Quality::failed;
    }
    return result;
}

std::vector<std::string_view> fail_on_words() {
    std::vector<std::string_view> words{"dropped"};
    for (const LossKind& kind : loss_kinds()) {
        if (std::ranges::find(words, kind.name) == words.end()) {
            words.push_back(kind.name);
        }
    }
    words.emplace_back("resets");
    return words;
}

std::vector<std::string> failures(const NodeStatus& status) {
    const Ledger ledger = make_ledger(status);
    std::vector<std::string> lines = status.errors;
    for (const std::string& imbalance : ledger.imbalances) {
        lines.push_back("the ledger does not balance: " + imbalance);
    }
    for (std::size_t i = 0; i < status.devices.size(); ++i) {
        const DeviceStatus& device = status.devices[i];
        for (const Loss& loss : possible_losses(status, ledger, static_cast<DeviceIndex>(i))) {
            if (const std::string_view word = failing_word(status.fail_on, device, loss);
                loss.count != 0 && !word.empty()) {
                lines.push_back(failure_text(loss, word));
            }
        }
        for (const auto& [word, member] :
             {std::pair("resets", &SourceCounts::resets), std::pair("repeated", &SourceCounts::repeated)}) {
            if (const std::uint64_t count = source_total(device, member);
                count != 0 && status.fail_on.has(word)) {
                lines.push_back(fmt::format("{0}: {1} {2} (fail_on: {2})", status.topology.devices[i].name,
                                            count_text(count), word));
            }
        }
    }
    return lines;
}

}  // namespace weir::monitoring
