#pragma once

#include "core/shared_memory.h"
#include "monitoring/status.h"
#include "node/config/node_config.h"
#include "runtime/control.h"

namespace weir::node {

/// The shared memory that the supervisor owns for one device, for the whole run. It only reads it.
class DeviceMemory {
public:
    explicit DeviceMemory(const DeviceConfig& device);

    const runtime::CounterPage& page() const { return page_.as<runtime::CounterPage>(); }
    int page_fd() const { return page_.fd(); }
    int kept_fd() const { return kept_.fd(); }

    /// Adds to `status` all that the device shows of itself. Any thread may call it.
    void read(const NodeConfig& config, DeviceIndex device, monitoring::DeviceStatus& status) const;

private:
    SharedMemory page_;
    SharedMemory kept_;
};

/// Moves the sub-channel that a gateway serves to the device that the user gave it to.
void show_channels_under_owners(monitoring::NodeStatus& status);

}  // namespace weir::node
