#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/counters.h"
#include "core/losses.h"
#include "core/options/options.h"
#include "core/topology.h"
#include "core/waiter.h"
#include "format/format.h"
#include "transport/link/batch.h"

namespace weir {
struct Endpoint;
struct ModuleName;
}  // namespace weir

namespace weir::runtime {

/// A stage's decision on one batch. Frames that it does not keep count as `filtered`.
class Verdict {
public:
    struct Run {
        std::uint32_t index;
        std::uint32_t count;
    };

    /// New bytes for one frame, at `offset` in content().
    struct Replacement {
        std::uint32_t index;
        std::size_t offset;
        std::size_t size;
    };

    /// A whole batch as the first `size` bytes of content().
    struct Packing {
        std::size_t size = 0;
        std::uint32_t longest = 0;
        std::uint32_t codec = 0;
    };

    Verdict() { kept_.reserve(transport::max_handle_frames); }

    /// Keeps `count` frames from `index` on. Calls go in rising order.
    void keep(std::uint32_t index, std::uint32_t count = 1) {
        if (!kept_.empty() && kept_.back().index + kept_.back().count == index) {
            kept_.back().count += count;
        } else if (count != 0) {
            kept_.push_back({index, count});
        }
    }

    /// For Product::Kind::rewritten: keeps a frame with other bytes, which the stage writes into the result
    /// before its next call.
    ByteSpan replace(std::uint32_t index, std::size_t size) {
        keep(index);
        const std::size_t offset = replaced_.emplace_back(Replacement{index, used_, size}).offset;
        return room(offset + size).subspan(offset);
    }

    /// For Product::Kind::packed: memory of that size to pack into. It starts with what was written so far.
    ByteSpan room(std::size_t size) {
        if (memory_.size() < size) [[unlikely]] {
            const bool was_in_place = memory_.data() != overflow_.data();
            overflow_.resize(std::max(overflow_.size(), size + size / 2));
            std::copy_n(memory_.data(), was_in_place ? used_ : 0, overflow_.data());
            memory_ = overflow_;
        }
        used_ = std::max(used_, size);
        return memory_.first(size);
    }

    /// Keeps all `frames` of the batch as one packed handle. Without this call, kept frames go on as they
    /// are.
    void pack(std::uint32_t frames, const Packing& packing) {
        keep(0, frames);
        packing_ = packing;
    }

    /// Counts frames as `corrupt`, whether they are kept or not.
    void mark_corrupt(std::uint32_t count = 1) { corrupt_ += count; }

    std::span<const Run> kept() const { return kept_; }
    std::span<const Replacement> replaced() const { return replaced_; }
    const Packing& packing() const { return packing_; }
    ByteView content() const { return memory_.first(used_); }
    std::uint32_t corrupt() const { return corrupt_; }

    /// Begins the next batch. New bytes go into `memory`, which is free room in the stage's pool. If they
    /// outgrow it, they all move to private memory.
    void clear(ByteSpan memory = {}) {
        memory_ = memory;
        kept_.clear();
        replaced_.clear();
        packing_ = {};
        used_ = 0;
        corrupt_ = 0;
    }

private:
    std::vector<Run> kept_;
    std::vector<Replacement> replaced_;
    ByteSpan memory_;
    std::vector<std::byte> overflow_;
    std::size_t used_ = 0;
    Packing packing_;
    std::uint32_t corrupt_ = 0;
};

/// Looks at frames and keeps some, as they are or changed. What it keeps goes down each of the device's
/// links; with no link it counts as delivered. It never sees a note.
///
/// After a death, frames come again, cut into other batches and perhaps to another worker. So a stage decides
/// from the frame and its key alone.
class Stage {
public:
    virtual ~Stage() = default;
    virtual void process(const transport::Batch& batch, Verdict& verdict) = 0;

    /// If not 0, idle() is called whenever no frame has come for this long. Asked once.
    virtual Duration idle_period() const { return {}; }
    /// In a deterministic replay, `time` is on the clock of the recorded arrivals.
    virtual void idle(Instant /*time*/) {}
    /// The run's last frame has been through it.
    virtual void finish() {}
};

/// A kind of frames that can reach a device.
struct Upstream {
    /// The readout, or the stage that makes them.
    std::string device;
    format::Format format;
    /// The most bytes in one handle.
    ByteCount slot_size = 0;
    /// They come compressed.
    bool packed = false;
    /// They come on the device's second input.
    bool side = false;
    /// If they come over a link, `device` is its gateway, and this many nodes are expected to send.
    std::uint64_t senders = 0;

    bool is_remote() const { return senders != 0; }
};

/// What a stage sends.
struct Product {
    enum class Kind {
        /// Handles to its input.
        same,
        /// A Stage: its input, compressed. See Verdict::pack().
        packed,
        /// A Stage: a frame for each that it keeps, with the same number in another stream. See
        /// Verdict::replace().
        rewritten,
        /// A HoldingStage: a stream of its own.
        derived,
        /// A HoldingStage: some of its input.
        passed,
    };

    Kind kind = Kind::same;
    /// Of a derived stream; or of a rewritten one, if it differs from the input's.
    std::optional<format::Format> format;
    /// No derived or rewritten frame is longer, nor a packed batch. For the last two, 0 is twice the input's
    /// slot.
    ByteCount longest = 0;
    /// The bytes of input that a holding stage must be able to keep at once.
    ByteCount holds = 0;

    ByteCount rewriting_pool() const { return round_up(std::max(32 * mib, 6 * longest), page_size); }
};

class HoldingStage;
class HoldingHost;
class Sink;
class SinkHost;
struct DeviceType;
struct ProcessContext;

/// One of a node's devices, as its other devices may know it.
struct ConfiguredDevice {
    std::string_view name;
    const DeviceType* type = nullptr;
    /// Its keys, after its schema.
    const Value* options = nullptr;
};

/// What a device is given. All of it outlives the stage or sink.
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
    /// A sink's own. It is zeroed at the start of the run, and the supervisor keeps it for each successor. It
    /// is large, and costs only the pages that are touched.
    ByteSpan memory;
    std::span<const Upstream> upstream;
    /// For the counters of its channels.
    ChannelTable* channels = nullptr;
    /// All the node's devices, this one too.
    std::span<const ConfiguredDevice> devices;
    /// For a sink that takes part in the node's own protocols, as an uplink does.
    const ProcessContext* process = nullptr;
};

/// Says which loop of the runtime runs a device, and so what the device itself must provide.
enum class DeviceKind : std::uint8_t {
    /// Brings frames into the node. It has DeviceType::run, and sends through a Publisher.
    source,
    /// Keeps or changes the frames of each batch. It has DeviceType::make_stage.
    stage,
    /// Keeps frames or state, and emits when it is ready. It has DeviceType::make_holding_stage.
    holding_stage,
    /// Takes frames out of the node. It has DeviceType::make_sink.
    sink,
    /// Has messages on channels and no frames, and so no recovery. It has DeviceType::run.
    service,
};

constexpr Role role_of(DeviceKind kind) {
    return kind == DeviceKind::source    ? Role::readout
           : kind == DeviceKind::sink    ? Role::sink
           : kind == DeviceKind::service ? Role::service
                                         : Role::stage;
}

/// A type of device. Each defines one, and devices/device_types.cpp lists them.
struct DeviceType {
    std::string_view name;
    std::string_view summary;
    DeviceKind kind = DeviceKind::stage;
    /// Its place in the topology. It follows from `kind`, so no type states it.
    Role role = role_of(kind);
    /// Whether a stage may end a branch.
    bool output_optional = false;
    /// Its keys, but for those that every device has.
    Schema schema;
    /// Checks what the schema cannot, and throws UsageError with the place. Optional.
    void (*check)(const Value& options, std::span<const Upstream> upstream) = nullptr;
    /// Set the one factory that `kind` needs. See runtime/sink.h for a sink.
    std::unique_ptr<Stage> (*make_stage)(const DeviceContext& context) = nullptr;
    std::unique_ptr<Sink> (*make_sink)(const DeviceContext& context, SinkHost& host) = nullptr;
    /// Memory that it takes for itself, for `weir check`.
    ByteCount buffers = 0;
    /// See runtime/holding_stage.h.
    std::unique_ptr<HoldingStage> (*make_holding_stage)(const DeviceContext& context,
                                                        HoldingHost& host) = nullptr;
    /// Called after `check`. Without it, a stage sends handles to its input.
    Product (*product)(const Value& options, std::span<const Upstream> upstream) = nullptr;
    /// The name of a second input, as in `to: window.trigger`.
    std::string_view side_input;
    /// Whether it can take compressed frames, as one that never looks inside can.
    bool takes_packed = false;
    /// Its links are lossy, with a short queue, and may not block.
    bool never_blocks = false;
    /// For a type whose role and keys depend on its options, as a plugin's do: the type that stands in for
    /// it. The options are as the user wrote them, and paths start at `folder`.
    const DeviceType& (*resolve)(const Value& options, const std::string& folder) = nullptr;
    /// For a source or a service: runs one process of the device.
    void (*run)(ProcessContext& process) = nullptr;

    /// Whether it gets the run's assessments, and when the last one comes. See AssessmentFeed.
    enum class Assessments { none, until_inputs_end, until_run_ends };
    Assessments assessments = Assessments::none;

    // The node and the commands go by the properties below, and never by a type's name.

    /// Whether it writes recordings into the folders of its key `directory`. Those folders decide the run's
    /// number, `weir doctor` checks them, and `--output` replaces them.
    bool records = false;
    /// Whether a sink that does not record may run under `--replay`. If not, its frames are discarded there.
    bool safe_in_replay = false;
    /// Whether a stage sends on every frame that it gets, so that its output rate is its input rate.
    bool forwards_all = false;
    /// Whether `weir ctl trigger` sends it a command.
    bool takes_triggers = false;
    /// Whether no peer confirms a sink's frames. They then count as sent, and not as delivered.
    bool sends_unconfirmed = false;
    /// Whether its code may leave state in its process, so that each run needs a new one.
    bool needs_new_process = false;
    /// The module that it loads, if any.
    const ModuleName* module = nullptr;
    /// For a type with a TCP server of its own: parses its key `address`. Such a device gets `allow_from`.
    Endpoint (*parse_address)(const Value& address) = nullptr;
    /// Adds the defaults that a schema cannot state to the options, which are as the user wrote them.
    void (*add_defaults)(Value& options) = nullptr;
    /// Throws UsageError if the device cannot take the `longest` frames of `sender`.
    void (*check_frame_size)(const Value& options, const std::string& sender, ByteCount longest) = nullptr;
};

/// The same for two devices that do the same to a frame, as `push` workers do.
std::string work_of(const DeviceType& type, Value options);

}  // namespace weir::runtime
