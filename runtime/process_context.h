#pragma once

#include <map>
#include <memory>
#include <optional>

#include "core/message_socket.h"
#include "runtime/control.h"
#include "runtime/device.h"
#include "runtime/output/pool_plan.h"
#include "transport/link/pool.h"

namespace weir::runtime {

/// Frames that a stage was looking at when it crashed or hung.
struct Suspect {
    std::uint64_t stream = 0;
    std::uint64_t first = 0;
    std::uint64_t count = 0;
    /// One frame that has failed alone too often, and goes to a dead-letter file.
    bool condemned = false;
};

/// A connection to a board that a run has left open for the next.
struct OpenConnection {
    Fd socket;
    /// The bytes that were read from it, and that follow the run's last frame.
    std::vector<std::byte> rest;
    /// The framer's state before those bytes.
    std::uint64_t framer_state = 0;
};

/// What a process keeps from one run to the next, because it is slow to make.
struct Resident {
    /// The pool that the device publishes from. It is made when it is first needed.
    transport::Pool pool;
    /// The memory in which a holding stage keeps its frames, and whether all its pages have been taken.
    SharedMemory buffer;
    bool has_buffer_pages = false;
    OpenConnection connection;
    /// The encoded format::Context with which the last run has ended, if the next one goes on in its stream.
    std::vector<std::byte> context;
    /// Whether another run may follow in this process.
    bool stays = false;
};

struct HoldingPlan;

/// All that a process of a device is given for one run.
struct ProcessContext {
    const std::string& node;
    const Value& configuration;
    const Topology& topology;
    DeviceIndex self;
    const DeviceType& type;
    const Value& options;
    const MessageSocket& control;
    CounterPage& page;
    /// Kept by the supervisor from one process of this device to the next.
    ByteSpan memory;
    std::uint64_t run = 0;
    /// How many processes of this device came before.
    std::uint32_t generation = 0;
    /// How often it must show a heartbeat when it has nothing to do.
    Duration beat{};
    /// The key `supervision.drain`.
    Duration drain{};
    /// The node's WriteMarks, which the supervisor keeps too.
    ByteSpan write_marks;
    bool deterministic = false;
    std::span<const Upstream> upstream;
    /// In the order of `topology.devices`.
    std::vector<ConfiguredDevice> devices;

    // For a stage.
    std::vector<Suspect> suspects;
    std::string dead_letter_directory;
    Product product;
    const HoldingPlan* holding = nullptr;

    // For a readout or a holding stage.
    const PoolPlan* plan = nullptr;
    std::uint64_t stream = 0;
    std::optional<std::uint64_t> frame_limit;
    /// By generation.
    std::map<std::uint32_t, transport::Pool> earlier_pools;
    /// See BoardContext::keep.
    Fd board;

    std::shared_ptr<Resident> resident = std::make_shared<Resident>();

    /// The pool that `plan` describes. It may still hold the bytes of an earlier run.
    const transport::Pool& pool();

    const std::string& name() const { return topology.devices[self].name; }
};

/// Runs the device until its work is done. Throws Error when it fails.
void run_device(ProcessContext& process);
/// The part of run_device() for DeviceKind::stage.
void run_stage(ProcessContext& process);

}  // namespace weir::runtime
