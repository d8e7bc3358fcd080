#include "monitoring/ledger.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <numeric>

#include "core/outcome.h"

namespace weir::monitoring {
namespace {

constexpr std::string_view queue_full = "queue_full";
constexpr std::string_view receiver_gone = "receiver_gone";
constexpr std::string_view no_subscriber = "no_subscriber";
constexpr std::string_view sender_restarted = "sender_restarted";

using Edges = std::vector<EdgeIndex>;

/// A tally is shorter than the list of edges until its owner has made its first commit.
std::uint64_t count(const Tally& tally, EdgeIndex edge, Fate fate) {
    return edge < tally.size() ? tally[edge][static_cast<std::size_t>(fate)] : 0;
}

std::uint64_t count(const Tally& tally, const Edges& edges, Fate fate) {
    std::uint64_t sum = 0;
    for (const EdgeIndex edge : edges) {
        sum += count(tally, edge, fate);
    }
    return sum;
}

std::uint64_t outcomes(const Branch& branch) {
    std::uint64_t sum = branch.delivered + branch.forwarded + branch.offered;
    for (const Undelivered& loss : branch.losses) {
        sum += loss.frames;
    }
    return sum;
}

void add_drops(DeviceFlow& flow, const Drops& drops) {
    for (Drops& known : flow.dropped) {
        if (known.reason == drops.reason) {
            known.frames += drops.frames;
            known.by_choice += drops.by_choice;
            return;
        }
    }
    flow.dropped.push_back(drops);
}

class Auditor {
public:
    explicit Auditor(const NodeStatus& status);

    Ledger audit() &&;

private:
    struct Links {
        Edges inputs;
        std::vector<Edges> lanes;
    };

    const std::string& name(DeviceIndex device) const { return status_.topology.devices[device].name; }
    bool holds_frames(std::size_t device) const { return status_.topology.devices[device].holds_frames; }
    /// Whether the sender's account of its frames ends at this device.
    bool ends_branch(std::size_t device) const {
        return links_[device].lanes.empty() || holds_frames(device);
    }
    bool only_sends(std::size_t device) const { return status_.devices[device].sends_unconfirmed; }
    std::string route(const Branch& branch) const;
    template <class... Args>
    void complain(fmt::format_string<Args...> text, Args&&... args) {
        ledger_.imbalances.push_back(fmt::vformat(text, fmt::make_format_args(args...)));
    }

    void add_to_total(const Tally& tally);
    std::vector<bool> below(const Edges& edges, bool across_lossy = true) const;
    Branch read_branch(const Tally& tally, const Edges& lane, std::uint64_t sent) const;
    void add_frames(Account& account, Branch branch);
    std::vector<Branch> stage_branches(DeviceIndex owner, const Tally& tally, const Edges& roots) const;
    void audit_stream(DeviceIndex device, const ReadoutStatus& readout);
    void audit_copies(DeviceIndex device);
    void add_copies(Account& account, Branch branch, bool may_be_more);
    void sum_up(DeviceIndex device);
    void sum_up_holding_stage(DeviceIndex device, const HoldingCounts& holding_counts);
    void audit_fates(EdgeIndex edge);
    void audit_held();

    const NodeStatus& status_;
    const std::vector<Edge>& edges_;
    std::vector<Links> links_;
    /// All the tallies added up. An outcome is in exactly one of them.
    Tally total_;
    bool ended_;
    /// No count can change any more.
    bool at_rest_ = ended_;
    bool any_restart_ = false;
    Ledger ledger_;
};

Auditor::Auditor(const NodeStatus& status)
    : status_(status),
      edges_(status.topology.edges),
      links_(status.devices.size()),
      total_(edges_.size()),
      ended_(status.complete || is_over(status.state)) {
    for (std::size_t index = 0; index < edges_.size(); ++index) {
        const Edge& edge = edges_[index];
        std::vector<Edges>& lanes = links_.at(edge.from).lanes;
        lanes.resize(std::max<std::size_t>(lanes.size(), edge.lane + 1U));
        lanes[edge.lane].push_back(static_cast<EdgeIndex>(index));
        links_.at(edge.to).inputs.push_back(static_cast<EdgeIndex>(index));
    }
    for (const DeviceStatus& device : status.devices) {
        any_restart_ = any_restart_ || device.restarts != 0;
        at_rest_ = at_rest_ && (status.complete || device.pid == 0);
        add_to_total(device.copies);
        if (device.readout) {
            add_to_total(device.readout->tally);
        }
    }
    ledger_.devices.resize(status.devices.size());
}

void Auditor::add_to_total(const Tally& tally) {
    for (std::size_t edge = 0; edge < std::min(tally.size(), total_.size()); ++edge) {
        for (std::size_t fate = 0; fate < tallied_fates; ++fate) {
            total_[edge][fate] += tally[edge][fate];
        }
    }
}

std::string Auditor::route(const Branch& branch) const {
    std::string text = name(branch.from);
    for (std::size_t i = 0; i < branch.to.size(); ++i) {
        text += (i == 0 ? " -> " : ", ") + name(branch.to[i]);
    }
    return text;
}

/// For each device, whether frames that cross one of `edges` can reach it. Without `across_lossy`, a path
/// stops at any further lossy edge.
std::vector<bool> Auditor::below(const Edges& edges, bool across_lossy) const {
    std::vector<bool> reached(links_.size());
    for (Edges open = edges; !open.empty();) {
        const DeviceIndex device = edges_[open.back()].to;
        open.pop_back();
        const bool known = reached[device];
        reached[device] = true;
        if (!known && !holds_frames(device)) {
            for (const Edges& lane : links_[device].lanes) {
                std::copy_if(lane.begin(), lane.end(), std::back_inserter(open),
                             [&](EdgeIndex edge) { return across_lossy || !edges_[edge].lossy(); });
            }
        }
    }
    return reached;
}

Branch Auditor::read_branch(const Tally& tally, const Edges& lane, std::uint64_t sent) const {
    constexpr std::pair<Fate, std::string_view> ends[] = {{Fate::filtered, "filtered"},
                                                          {Fate::dead_lettered, "dead_lettered"},
                                                          {Fate::queue_full, queue_full},
                                                          {Fate::receiver_gone, receiver_gone},
                                                          {Fate::no_subscriber, no_subscriber}};
    Branch branch{.sent = sent,
                  .delivered = count(tally, lane, Fate::delivered),
                  .forwarded = count(tally, lane, Fate::forwarded),
                  .offered = count(tally, lane, Fate::offered)};
    for (const EdgeIndex edge : lane) {
        branch.from = edges_[edge].from;
        branch.to.push_back(edges_[edge].to);
        if (const std::uint64_t frames = count(tally, edge, Fate::delivered);
            frames != 0 && only_sends(edges_[edge].to)) {
            branch.delivered -= frames;
            branch.losses.push_back({edges_[edge].to, "sent", frames});
        }
        for (const auto& [fate, reason] : ends) {
            if (const std::uint64_t frames = count(tally, edge, fate); frames != 0) {
                branch.losses.push_back({edges_[edge].to, reason, frames});
            }
        }
    }
    return branch;
}

void Auditor::add_frames(Account& account, Branch branch) {
    if (outcomes(branch) + branch.in_flight != branch.sent) {
        complain("stream of '{}', {}: {} frames were sent, but {} have an outcome and {} are in flight",
                 name(account.device), route(branch), branch.sent, outcomes(branch), branch.in_flight);
    }
    account.branches.push_back(std::move(branch));
}

/// The lanes downstream of `roots`, and any other lane with outcomes, except those of the tally's owner.
std::vector<Branch> Auditor::stage_branches(DeviceIndex owner, const Tally& tally, const Edges& roots) const {
    const std::vector<bool> reached = below(roots, false);
    std::vector<Branch> branches;
    for (std::size_t device = 0; device < links_.size(); ++device) {
        if (device == owner) {
            continue;
        }
        const std::uint64_t forwarded = count(tally, links_[device].inputs, Fate::forwarded);
        for (const Edges& lane : links_[device].lanes) {
            Branch branch = read_branch(tally, lane, forwarded);
            if ((reached[device] && !holds_frames(device)) || forwarded != 0 || outcomes(branch) != 0) {
                branches.push_back(std::move(branch));
            }
        }
    }
    return branches;
}

/// A readout commits whole completions, each with all the outcomes below it, so these sums hold at every
/// moment.
void Auditor::audit_stream(DeviceIndex device, const ReadoutStatus& readout) {
    const std::string whose = fmt::format("stream of '{}'", name(device));
    Account account{device};
    Edges roots;
    for (const Edges& lane : links_[device].lanes) {
        Branch branch = read_branch(readout.tally, lane, readout.published);
        branch.in_flight = readout.in_flight;
        add_frames(account, std::move(branch));
        std::copy_if(lane.begin(), lane.end(), std::back_inserter(roots),
                     [&](EdgeIndex edge) { return !edges_[edge].lossy(); });
    }
    for (Branch& branch : stage_branches(device, readout.tally, roots)) {
        add_frames(account, std::move(branch));
    }
    if (status_.complete && readout.in_flight != 0) {
        complain("{}: the run is complete, but {} frames are in flight", whose, readout.in_flight);
    }
    std::uint64_t seen = 0;
    for (const NamedSource& source : readout.sources) {
        seen += source.counts.frames;
    }
    // A frame that is too large may never have been whole enough to show its source. While the readout
    // runs, the sources may be from a later commit.
    if (readout.has_sources &&
        ((seen > acquired(readout) && at_rest_) || seen + readout.too_large < acquired(readout))) {
        complain("{}: {} frames came from its sources, but {} were published or dropped", whose, seen,
                 acquired(readout));
    }
    ledger_.streams.push_back(std::move(account));
}

void Auditor::audit_copies(DeviceIndex device) {
    const DeviceStatus& sender = status_.devices[device];
    Account account{device};
    Edges roots;
    for (const Edges& lane : links_[device].lanes) {
        for (const EdgeIndex edge : lane) {
            Branch branch = read_branch(sender.copies, {edge}, count(total_, edge, Fate::offered));
            if (edges_[edge].lossy() ? branch.offered != 0 : outcomes(branch) != 0) {
                complain("link {}: its sender counts copies that it cannot have made", route(branch));
            }
            if (edges_[edge].lossy()) {
                roots.push_back(edge);
                // After a restart a resent frame is copied again, though it counts as offered only once.
                add_copies(account, std::move(branch), any_restart_);
            }
        }
    }
    if (roots.empty()) {
        return;
    }
    for (Branch& branch : stage_branches(device, sender.copies, roots)) {
        add_copies(account, std::move(branch), sender.restarts != 0);
    }
    ledger_.copies.push_back(std::move(account));
}

/// Copies are counted with separate stores and no commit. Their sums may therefore be off while the sender
/// runs, and stay off if it dies.
void Auditor::add_copies(Account& account, Branch branch, bool may_be_more) {
    const std::uint64_t known = outcomes(branch);
    const DeviceIndex receiver = branch.to.front();
    if (known < branch.sent && ended_ && status_.devices[account.device].restarts != 0) {
        branch.losses.push_back({receiver, sender_restarted, branch.sent - known});
        add_drops(ledger_.devices[receiver], {sender_restarted, branch.sent - known, branch.sent - known});
    } else if (known < branch.sent && !status_.complete) {
        branch.in_flight = branch.sent - known;
    } else if (status_.complete && (known < branch.sent || (known > branch.sent && !may_be_more))) {
        complain("copies of '{}', {}: {} were sent, but {} have an outcome", name(account.device),
                 route(branch), branch.sent, known);
    }
    account.branches.push_back(std::move(branch));
}

void Auditor::sum_up(DeviceIndex device) {
    DeviceFlow& flow = ledger_.devices[device];
    if (status_.topology.devices[device].role == Role::readout) {
        static const ReadoutStatus before_first_commit;
        const auto& committed = status_.devices[device].readout;
        const ReadoutStatus& readout = committed ? *committed : before_first_commit;
        flow.frames_in = acquired(readout);
        flow.frames_out = readout.published;
        flow.dropped = {{"pool_full", readout.pool_full}, {"too_large", readout.too_large}};
        return;
    }
    const Edges& inputs = links_[device].inputs;
    flow.delivered = count(total_, inputs, Fate::delivered);
    flow.filtered = count(total_, inputs, Fate::filtered);
    flow.dead_lettered = count(total_, inputs, Fate::dead_lettered);
    flow.corrupt = count(total_, inputs, Fate::corrupt);
    const std::uint64_t kept = flow.delivered + count(total_, inputs, Fate::forwarded);
    flow.frames_in = kept + flow.filtered + flow.dead_lettered;
    flow.frames_out =
        status_.topology.devices[device].role == Role::sink ? status_.devices[device].held : kept;
    for (const EdgeIndex edge : inputs) {
        const std::uint64_t gone = count(total_, edge, Fate::receiver_gone);
        const bool may_drop =
            edges_[edge].lossy() || (gone != 0 && is_on_lossy_branch(status_.topology, device));
        add_drops(flow, {receiver_gone, gone, may_drop ? gone : 0});
        if (edges_[edge].lossy() || only_sends(device)) {
            const std::uint64_t no_room = count(total_, edge, Fate::queue_full);
            add_drops(flow, {queue_full, no_room, no_room});
        }
        if (edges_[edge].lossy()) {
            add_drops(flow, {sender_restarted});
        }
    }
    if (only_sends(device)) {
        const std::uint64_t unheard = count(total_, inputs, Fate::no_subscriber);
        add_drops(flow, {no_subscriber, unheard, unheard});
    }
    if (const auto& holding_counts = status_.devices[device].holding_counts) {
        sum_up_holding_stage(device, *holding_counts);
    }
}

void Auditor::sum_up_holding_stage(DeviceIndex device, const HoldingCounts& holding_counts) {
    DeviceFlow& flow = ledger_.devices[device];
    flow.frames_in = holding_counts.taken;
    flow.frames_out = status_.devices[device].readout->published;
    flow.filtered = holding_counts.count(ReleaseReason::filtered);
    add_drops(flow, {"late", holding_counts.count(ReleaseReason::late)});
    add_drops(flow, {"evicted", holding_counts.count(ReleaseReason::evicted)});
    add_drops(flow, {"malformed", holding_counts.count(ReleaseReason::malformed)});
    const std::uint64_t used =
        std::accumulate(holding_counts.uses.begin(), holding_counts.uses.end(), std::uint64_t{0});
    if (used + holding_counts.waiting != holding_counts.taken ||
        (status_.complete && holding_counts.waiting != 0)) {
        complain("device '{}': it took {} frames, but has used {} and keeps {}", name(device),
                 holding_counts.taken, used, holding_counts.waiting);
    }
    if (holding_counts.count(ReleaseReason::passed) != 0 &&
        holding_counts.count(ReleaseReason::passed) != flow.frames_out) {
        complain("device '{}': it passed {} frames on, but published {}", name(device),
                 holding_counts.count(ReleaseReason::passed), flow.frames_out);
    }
}

/// Rejects outcomes that the edge cannot have. They would add up like any other, and hide a lost frame.
void Auditor::audit_fates(EdgeIndex index) {
    const Edge& edge = edges_[index];
    const auto refuse = [&](Fate fate, std::string_view what) {
        if (const std::uint64_t frames = count(total_, index, fate); frames != 0) {
            complain("link {} -> {}: {} frames count as {}", name(edge.from), name(edge.to), frames, what);
        }
    };
    if (ends_branch(edge.to)) {
        refuse(Fate::forwarded, "forwarded by a device with no output");
    } else {
        refuse(Fate::delivered, "delivered to a device that must forward them");
    }
    if (!edge.lossy()) {
        refuse(Fate::offered, "copied on a link that is not lossy");
    }
    if (!edge.lossy() && !only_sends(edge.to)) {
        refuse(Fate::queue_full, "dropped for lack of room on a link that is not lossy");
    }
    if (!only_sends(edge.to)) {
        refuse(Fate::no_subscriber, "published by a device that is no gateway");
    }
}

void Auditor::audit_held() {
    Edges lossy;
    Edges abandoned;
    for (std::size_t index = 0; index < edges_.size(); ++index) {
        const auto edge = static_cast<EdgeIndex>(index);
        if (edges_[edge].lossy()) {
            lossy.push_back(edge);
        }
        if (count(total_, edge, Fate::receiver_gone) != 0) {
            abandoned.push_back(edge);
        }
    }
    const std::vector<bool> gets_copies = below(lossy);
    const std::vector<bool> lost_copies = below(abandoned);
    for (std::size_t device = 0; device < links_.size(); ++device) {
        if (!ends_branch(device) || links_[device].inputs.empty()) {
            continue;
        }
        const std::uint64_t held = status_.devices[device].held;
        const std::uint64_t delivered = ledger_.devices[device].delivered;
        // A frame may be stored, and its completion then be lost on the way back.
        const bool may_hold_more = !status_.complete || any_restart_ || lost_copies[device];
        // Each copy of a resent frame is delivered, but its key is held once. A gateway does not remember
        // which frames it dropped, so a resend of one counts as sent.
        const bool may_hold_less = any_restart_ && (gets_copies[device] || only_sends(device));
        if ((held > delivered && !may_hold_more) || (held < delivered && !may_hold_less)) {
            complain("device '{}': {} frames were delivered to it, but it holds {}",
                     name(static_cast<DeviceIndex>(device)), delivered, held);
        }
    }
}

Ledger Auditor::audit() && {
    for (std::size_t index = 0; index < links_.size(); ++index) {
        sum_up(static_cast<DeviceIndex>(index));
    }
    for (std::size_t index = 0; index < links_.size(); ++index) {
        if (const auto& readout = status_.devices[index].readout) {
            audit_stream(static_cast<DeviceIndex>(index), *readout);
        }
        audit_copies(static_cast<DeviceIndex>(index));
    }
    for (std::size_t edge = 0; edge < edges_.size(); ++edge) {
        audit_fates(static_cast<EdgeIndex>(edge));
    }
    if (at_rest_) {
        audit_held();
    }
    audit_hits(status_, total_, ledger_);
    return std::move(ledger_);
}

}  // namespace

std::uint64_t DeviceFlow::unwanted_drops() const {
    std::uint64_t sum = 0;
    for (const Drops& drops : dropped) {
        sum += drops.frames - drops.by_choice;
    }
    return sum;
}

std::uint64_t DeviceFlow::total_dropped() const {
    std::uint64_t sum = 0;
    for (const Drops& drops : dropped) {
        sum += drops.frames;
    }
    return sum;
}

std::uint64_t acquired(const ReadoutStatus& readout) {
    return readout.published + readout.pool_full + readout.too_large;
}

Ledger make_ledger(const NodeStatus& status) {
    return Auditor(status).audit();
}

}  // namespace weir::monitoring
