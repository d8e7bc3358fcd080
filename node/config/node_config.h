#pragma once

#include <optional>
#include <string>
#include <vector>

#include "devices/collector/plan.h"
#include "devices/device.h"
#include "devices/readout/plan.h"
#include "monitoring/http_server.h"

namespace weir {

struct DeviceConfig {
    std::string name;
    const DeviceType* type = nullptr;
    /// Its keys, after its schema.
    Value options;
    std::vector<unsigned> cpus;
    std::optional<unsigned> numa;
    std::optional<ReadoutPlan> readout;
    std::vector<Upstream> upstream;
    Product product;
    std::optional<CollectorPlan> collector;

    /// The pool that it publishes from, or null.
    const ReadoutPlan* pool() const { return readout ? &*readout : collector ? &collector->pool : nullptr; }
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
    std::optional<HttpAddress> monitoring;
    std::vector<DeviceConfig> devices;
    /// Its devices are in the same order.
    Topology topology;
    StopAfter stop_after;
    FailOn fail_on;
    Supervision supervision;
    /// The result may not depend on timing. See Wiring::deterministic.
    bool deterministic = false;
    /// All the above as a document with absolute paths. read_config() makes the same configuration from it.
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
};

/// Reads a file, applies the overrides, and checks the result, against this host's memory and CPUs too.
/// Throws UsageError with the place.
NodeConfig load_config(const std::string& path, const Overrides& overrides);

/// Checks a document, but not against the host.
NodeConfig read_config(const Value& document, const std::string& folder);

}  // namespace weir
