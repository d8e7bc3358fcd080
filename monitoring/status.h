#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/counters.h"
#include "core/losses.h"
#include "core/outcome.h"
#include "core/source_counts.h"
#include "core/topology.h"

namespace weir::monitoring {

enum class DeviceState { starting, running, draining, restarting, finished, failed, idle };
enum class NodeState { starting, running, draining, finished, idle, paused };

std::string_view to_text(DeviceState state);
std::string_view to_text(NodeState state);

/// Whether the counts are final. An idle node shows those of its last run.
inline bool is_over(NodeState state) {
    return state == NodeState::finished || state == NodeState::idle;
}

struct SocketStatus {
    std::string channel;
    std::size_t index = 0;
    std::uint64_t messages = 0;
    std::uint64_t frames = 0;
    std::uint64_t bytes = 0;
    std::uint64_t peers = 0;
    std::uint64_t queue_depth = 0;
    Duration blocked{};
    bool sends = channel == "out";

    std::string_view direction() const { return sends ? "tx" : "rx"; }
};

/// One sub-channel that carries messages. See ChannelCounters.
struct ChannelStatus {
    /// What it means when messages are dropped because their peer has gone.
    enum class Delivery {
        /// They are lost.
        expected,
        /// The socket's type or its `when_full` allows that.
        optional,
        /// The ledger tells what became of their frames.
        in_ledger,
    };

    /// The device on which the user configured the channel.
    std::string owner;
    /// The device whose process serves it: the owner, or a gateway.
    DeviceIndex server = 0;
    Delivery delivery = Delivery::expected;
    std::string channel;
    std::size_t index = 0;
    std::string type;
    std::string transport;
    std::string address;
    bool sends = false;
    bool receives = false;
    std::uint64_t messages_tx = 0;
    std::uint64_t bytes_tx = 0;
    std::uint64_t messages_rx = 0;
    std::uint64_t bytes_rx = 0;
    std::uint64_t peers = 0;
    std::uint64_t refused = 0;
    std::uint64_t queue_depth = 0;
    Duration blocked{};
    /// Messages, by reason.
    std::vector<std::pair<std::string_view, std::uint64_t>> dropped;
};

/// A readout's last commit. All fields are from the same moment, except that `sources` may be later.
struct ReadoutStatus {
    /// The frames that got a number. Adding `pool_full` and `too_large` gives all acquired frames.
    std::uint64_t published = 0;
    std::uint64_t bytes = 0;
    std::uint64_t pool_full = 0;
    std::uint64_t too_large = 0;
    std::uint64_t malformed = 0;
    std::uint64_t skipped_bytes = 0;
    std::uint64_t interruptions = 0;
    /// Frames in its open handles, counted from those handles.
    std::uint64_t in_flight = 0;
    /// The outcomes of all its other handles.
    Tally tally;
    /// The hits in the published frames, if those are tables.
    std::uint64_t hits = 0;

    /// False for a readout that only passes frames on, without counting them by source.
    bool has_sources = true;
    std::vector<NamedSource> sources;
    std::uint64_t slots = 0;
    std::uint64_t free_slots = 0;
    LatencyHistogram::Reading latency;
};

/// The traffic of one socket, which is indexed by Edge::in_index or Edge::out_index.
struct PortStatus {
    std::uint64_t frames = 0;
    ByteCount bytes = 0;
    std::uint64_t queue_depth = 0;
    Duration blocked{};
};

/// Where a recorder writes. The sizes are 0 while they are not known.
struct DiskStatus {
    std::string directory;
    ByteCount free = 0;
    ByteCount size = 0;
};

/// Over the last half second or so.
struct Throughput {
    double frames = 0;
    double bytes = 0;
};

/// What an Observer has found of a device.
struct DeviceLoad {
    Throughput rate;
    /// The CPU time of all its processes in the run, and the recent load as a share of one core.
    Duration cpu_time{};
    double cpu = 0;
    ByteCount memory = 0;
    /// Whether this device is holding a producer back.
    bool bottleneck = false;
    /// How long a readout's board has sent nothing, once that is long enough to mention. Otherwise 0.
    Duration silence{};
    /// The `missing` loss of a running readout. It never falls.
    std::optional<std::uint64_t> missing;
    /// The highest count that each of its losses has had. A few can fall, as when a lost peer comes back.
    std::vector<Loss> peak_losses;
};

/// What a live board has sent outside any run since the node started.
struct BetweenRuns {
    std::string device;
    std::uint64_t frames = 0;
    std::string trouble;
};

struct NodeEvent {
    enum class Level { info, warning, error };

    WallTime time = 0;
    Level level = Level::info;
    /// Empty for the node itself.
    std::string device;
    std::string text;
};

/// One device, as read from its counter page.
struct DeviceStatus {
    std::string type;
    /// No peer confirms its frames, so they count as sent and not as delivered.
    bool sends_unconfirmed = false;
    DeviceState state = DeviceState::starting;
    /// 0 when it has no process.
    int pid = 0;
    std::uint64_t restarts = 0;
    /// The restarts that may have lost messages, which are never resent.
    std::uint64_t channel_restarts = 0;
    /// What keeps it from working, or why it failed.
    std::string trouble;
    /// Why it was last restarted.
    std::string last_death;
    std::vector<SocketStatus> sockets;
    std::vector<CounterReading> counters;
    /// Set for a readout. For a holding stage it describes the output, and has no sources.
    std::optional<ReadoutStatus> readout;
    /// For a device at the end of a branch: the number of distinct keys that it holds.
    std::uint64_t held = 0;
    /// The outcomes of the copies on its lossy edges and downstream of them, or empty without such edges.
    /// Copies that were in flight when the device died have no outcome.
    Tally copies;
    std::optional<HoldingCounts> holding_counts;
    std::vector<ChannelStatus> channels;
    /// A ChannelState, if it has channels.
    std::string_view channel_state;
    std::vector<PortStatus> inputs;
    std::vector<PortStatus> outputs;
    std::vector<DiskStatus> disks;
    /// Whether it is a readout with a board of its own, and not one that receives from a socket.
    bool has_board = false;
    Notices::Reading notices;
    DeviceLoad load;
};

/// The words of the key `fail_on`, which say what gives a run exit status 1.
struct FailOn {
    std::vector<std::string> words{"dropped", "dead_lettered"};

    bool has(std::string_view word) const;
};

struct CounterTotals;

/// A node at one moment. The report, the summary and the metrics are all made from this alone.
struct NodeStatus {
    std::string node;
    std::uint64_t run = 0;
    NodeState state = NodeState::starting;
    /// Every device ended by itself, after draining.
    bool complete = false;
    WallTime started = 0;
    /// The time of data taking so far.
    Duration elapsed{};
    FailOn fail_on;
    /// What went wrong outside the ledger: a device that failed, a forced stop, a failed `on_close`.
    std::vector<std::string> errors;
    /// The run's directories.
    std::vector<std::string> directories;
    Topology topology;
    /// In the order of `topology.devices`.
    std::vector<DeviceStatus> devices;
    std::string comment;
    std::vector<std::string> tags;
    /// In the order of `topology.edges`, or empty.
    std::vector<Throughput> edge_rates;
    std::vector<BetweenRuns> between_runs;
    /// The latest, oldest first.
    std::vector<NodeEvent> events;
    WallTime node_started = 0;
    /// What the runs before this one have counted, or null. Only the metrics include it.
    std::shared_ptr<const CounterTotals> earlier_runs;
};

/// How many edges share this edge's sending socket, which reports only the sum of their queues.
std::uint64_t edges_of_socket(const Topology& topology, const Edge& edge);

bool is_overflow(const SourceCounts& counts);
/// Whether its counts of missing, repeated and reordered frames mean anything.
bool has_sequence(const SourceCounts& counts);

/// "fec=2", "station=1,thread=0", "overflow", or nothing for a format without source fields.
std::string source_label(const NamedSource& source);

/// The time from its last frame to `time`, or zero if the clock has been set back.
Duration idle_time(const SourceCounts& counts, WallTime time);

/// One of the sequence counts, summed over a device's sources.
std::uint64_t source_total(const DeviceStatus& device, std::uint64_t SourceCounts::*count);

/// By device, then by id, with a device's overflow entry last.
void sort_sources(std::vector<NamedSource>& sources);

/// The sources of every readout, sorted.
std::vector<NamedSource> all_sources(const NodeStatus& status);

}  // namespace weir::monitoring
