#pragma once

#include <optional>
#include <string>
#include <vector>

#include "monitoring/http_server.h"
#include "readout/plan.h"
#include "runtime/device.h"
#include "runtime/holding/plan.h"
#include "transport/channel/channel_config.h"

namespace weir::node {

/// A sub-channel on which a device sends or receives frames.
struct Port {
    std::string channel;
    std::size_t index = 0;
    /// 0 for no rate log.
    Duration rate_logging{};
    /// Its edge only joins it to a gateway, whose socket is the sub-channel that the user sees.
    bool served_by_gateway = false;
};

/// The devices of this node with which one exchanges messages.
struct MessagePeers {
    std::vector<DeviceIndex> senders;
    std::vector<DeviceIndex> receivers;
    /// It has an address that leads to no device of this node.
    bool hears_outside = false;
    bool tells_outside = false;
    /// It sends on a socket other than a publisher's.
    bool needs_receivers = false;
};

struct DeviceConfig {
    std::string name;
    const runtime::DeviceType* type = nullptr;
    /// Its keys, after its schema.
    Value options;
    std::vector<unsigned> cpus;
    std::optional<unsigned> numa;
    std::optional<readout::ReadoutPlan> readout;
    std::vector<runtime::Upstream> upstream;
    runtime::Product product;
    std::optional<runtime::HoldingPlan> holding;
    /// By Edge::in_index and Edge::out_index.
    std::vector<Port> inputs;
    std::vector<Port> outputs;
    /// The sub-channels whose messages its process moves: a service's own, or a gateway's one.
    transport::ChannelsConfig channels;
    MessagePeers peers;
    /// Of a gateway: the device whose sub-channel it serves, or itself if several share it.
    std::string owner;
    /// Of a gateway that turns plain messages into frames.
    const readout::DriverType* driver = nullptr;
    /// Of a worker that `replicas` has made: the name of its stage in the file, and its own number from 1.
    std::string replica_of;
    std::size_t replica = 0;

    const std::string& declared_name() const { return replica != 0 ? replica_of : name; }
    bool is_gateway() const { return !owner.empty(); }
    bool has_board() const { return readout && !is_gateway(); }
    /// The pool that it publishes from, or null.
    const runtime::PoolPlan* pool() const { return readout ? &*readout : holding ? &holding->pool : nullptr; }
    /// The shared memory that it takes.
    ByteCount memory() const;
};

struct StopAfter {
    /// The run ends when the readout `device` has published exactly this many.
    std::optional<std::uint64_t> frames;
    /// Without it, each readout stops at `frames` by itself.
    std::optional<DeviceIndex> device;
    std::optional<Duration> duration;
    /// Whether the other readouts stop when `device` has its frames.
    bool stops_others = true;
};

/// The key `supervision`.
struct Supervision {
    /// Restarts in a row, without progress between them, after which a device has failed.
    std::uint64_t restarts = 10;
    /// A device that shows no heartbeat for this long is killed.
    Duration heartbeat = 5s;
    /// A stop that makes no progress for this long is forced.
    Duration drain = 30s;
    /// A stage that more frames than this have killed has failed.
    std::uint64_t dead_letters = 100;
    /// By default a folder in the run's directory.
    std::optional<std::string> dead_letter_directory;
};

/// A node's configuration, checked, with every default worked out.
struct NodeConfig {
    std::string name;
    /// The folder of the configuration file.
    std::string folder;
    /// Keeps this run's private addresses apart from those of every other.
    std::string instance;
    std::optional<monitoring::HttpAddress> monitoring;
    /// The gateways come last.
    std::vector<DeviceConfig> devices;
    /// Its devices are in the same order.
    Topology topology;
    StopAfter stop_after;
    monitoring::FailOn fail_on;
    Supervision supervision;
    /// The result may not depend on timing. See LinkContext::deterministic.
    bool deterministic = false;
    /// All the above as a document with absolute paths, and without what the expansion adds. read_config()
    /// makes the same configuration from it.
    Value document;
};

/// The memory that a node sets aside, by its use.
struct MemoryNeeds {
    ByteCount pools = 0;
    ByteCount lossy_links = 0;
    ByteCount buffers = 0;

    ByteCount total() const { return pools + lossy_links + buffers; }
};

MemoryNeeds memory_needs(const NodeConfig& config);

/// What the command line changes, as the user typed it.
struct Overrides {
    /// `a.b=value`
    std::vector<std::string> set;
    /// `[DEVICE=]PATH`
    std::vector<std::string> replay;
    std::optional<std::string> output;
    std::optional<std::string> frames;
    std::optional<std::string> duration;
    std::optional<std::string> fail_on;
    bool deterministic = false;
    std::optional<std::string> comment;
    std::vector<std::string> tags;
    /// In a reload: the memory that the node holds already, which counts as available.
    ByteCount held_memory = 0;
};

/// Reads a file, applies the overrides, and checks the result, against this host's memory and CPUs too.
/// Throws UsageError with the place.
NodeConfig load_config(const std::string& path, const Overrides& overrides);

/// The same for a document that has its `name` and its settings already.
NodeConfig load_config(Value document, const std::string& folder, const Overrides& overrides);

/// Checks a document, but not against the host. Without an `instance` it draws one.
NodeConfig read_config(const Value& document, const std::string& folder, const std::string& instance = {});

}  // namespace weir::node
