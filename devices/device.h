#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/counters.h"
#include "core/options.h"
#include "core/topology.h"
#include "core/waiter.h"
#include "readout/format/format.h"
#include "transport/batch.h"

namespace weir {

/// A stage's decision on one batch. Frames that it does not keep count as `filtered`.
class Verdict {
public:
    struct Run {
        std::uint32_t index;
        std::uint32_t count;
    };

    Verdict() { kept_.reserve(max_handle_frames); }

    /// Keeps `count` frames from `index` on. Calls go in rising order.
    void keep(std::uint32_t index, std::uint32_t count = 1) {
        if (!kept_.empty() && kept_.back().index + kept_.back().count == index) {
            kept_.back().count += count;
        } else if (count != 0) {
            kept_.push_back({index, count});
        }
    }

    /// Counts frames as `corrupt`, whether they are kept or not.
    void mark_corrupt(std::uint32_t count = 1) { corrupt_ += count; }

    std::span<const Run> kept() const { return kept_; }
    std::uint32_t corrupt() const { return corrupt_; }

    void clear() {
        kept_.clear();
        corrupt_ = 0;
    }

private:
    std::vector<Run> kept_;
    std::uint32_t corrupt_ = 0;
};

/// Looks at frames and keeps some as they are. What it keeps goes down each of the device's links; with no
/// link it counts as delivered. It never sees a note.
///
/// After a death, frames come again, cut into other batches and perhaps to another worker. So a stage decides
/// from the frame and its key alone.
class Stage {
public:
    virtual ~Stage() = default;
    virtual void process(const Batch& batch, Verdict& verdict) = 0;
};

/// Takes frames out of the node. No call blocks for long: a device whose heartbeat stops is killed.
class Sink {
public:
    virtual ~Sink() = default;

    /// Whether take() may be called now.
    virtual bool ready() const = 0;

    /// Copies a batch or a note. The sink passes `receipt` to SinkHost::complete() once the frames are safe
    /// from its own death, resends too.
    virtual void take(const Batch& batch, Receipt receipt) = 0;

    /// Does the work that is due, and returns whether there was any. With `hurry`, a sender is waiting for
    /// completions, so nothing should be held back to make a larger write.
    virtual bool poll(Instant time, bool hurry) = 0;

    /// When poll() is next due if nothing arrives and no watched descriptor is ready.
    virtual Instant deadline() const = 0;

    /// No more will come. It is called, between polls, until it returns true: all is written and closed.
    virtual bool finish() = 0;
};

/// What a sink may ask of its process, from the thread that calls it.
class SinkHost {
public:
    virtual ~SinkHost() = default;

    /// The batch's frames are delivered.
    virtual void complete(Receipt receipt) = 0;

    /// The distinct frames that this device has stored in the run, predecessors included. The ledger checks
    /// it against what was completed, so count it from the keys. Set it before completing, and on start.
    virtual void set_held(std::uint64_t frames) = 0;

    /// A file is finished, and the supervisor may run `on_close`. Saying so twice does no harm.
    virtual void file_closed(const std::string& path) = 0;

    /// Something is lost that the ledger cannot see. The run goes on, and ends with status 1 and this
    /// `cause`.
    virtual void fail_run(const std::string& cause) = 0;
};

/// What a device is given. All of it outlives the Stage or Sink.
struct DeviceContext {
    const std::string& node;
    const std::string& name;
    std::uint64_t run;
    /// The device's own keys, after its schema.
    const Value& options;
    /// The node's whole configuration.
    const Value& configuration;
    NamedCounters& counters;
    /// What keeps the device from working, for the status; empty when nothing does.
    SharedText& trouble;
    Waiter& waiter;
    /// For a sink: zeroed at the start of the run, and kept by the supervisor for each successor. It is
    /// large, and costs only the pages that are touched.
    ByteSpan memory;
};

/// A readout whose frames can reach a device.
struct Upstream {
    std::string device;
    Format format;
};

/// A kind of device. Each defines one, and devices/device_types.cpp lists them.
struct DeviceType {
    std::string_view name;
    std::string_view summary;
    Role role = Role::stage;
    /// Whether a stage may end a branch.
    bool output_optional = false;
    /// Its keys, but for those that every device has.
    Schema schema;
    /// Checks what the schema cannot, and throws UsageError with the place. Optional.
    void (*check)(const Value& options, std::span<const Upstream> upstream) = nullptr;
    /// A readout has neither, and any other device one of the two.
    std::unique_ptr<Stage> (*make_stage)(const DeviceContext& context) = nullptr;
    std::unique_ptr<Sink> (*make_sink)(const DeviceContext& context, SinkHost& host) = nullptr;
    /// Memory that it takes for itself, for `weir check`.
    ByteCount buffers = 0;
};

}  // namespace weir
