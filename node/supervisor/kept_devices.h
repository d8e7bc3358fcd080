#pragma once

#include <map>
#include <memory>

#include "core/message_socket.h"
#include "core/shared_memory.h"
#include "node/config/node_config.h"
#include "node/supervisor/process.h"

namespace weir::node {

/// A process that runs `weir child`, and the supervisor's end of its control socket.
struct DeviceProcess {
    /// Throws Error.
    DeviceProcess(const std::string& node, const std::string& device);

    MessageSocket control;
    std::optional<Process> process;
};

/// What a node keeps of one device from run to run. Counters, journals and links are new in each run.
struct KeptDevice {
    /// Lets go of the process and the buffer if they were made for other settings, and of a process that is
    /// dead or stopped.
    void fit_to(const DeviceConfig& device);
    /// Starts a process unless a fit one is waiting, and has it take its memory now. Throws Error.
    void prepare(const std::string& node, const DeviceConfig& device);
    /// Whether a process is waiting, and is neither dead nor stopped.
    bool has_process() const;

    /// The process that waits for the next run, if any. It holds the device's pool.
    std::unique_ptr<DeviceProcess> waiting;
    /// The memory in which a holding stage keeps its frames, or a readout its ReadLog::scratch().
    SharedMemory buffer;
    /// See BoardContext::keep.
    Fd board;
    /// The settings that `waiting` and `buffer` were made for.
    std::string settings;
};

/// The devices of a node, by name.
struct KeptDevices {
    /// Whether the process of this device is to wait for the next run when it has finished with one.
    bool outlives_run(const DeviceConfig& device) const;

    /// Lets go of the devices that a reload has removed, and of the boards whose driver it has changed.
    void reload(const NodeConfig& before, const NodeConfig& config);

    bool takes_many_runs = false;
    std::map<std::string, KeptDevice> by_name;
};

}  // namespace weir::node
