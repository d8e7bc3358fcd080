#pragma once

#include "transport/channel/socket_config.h"
#include "transport/channel/watch_set.h"
#include "transport/channel/zeromq/monitor.h"

namespace weir::transport::protocol {

/// A libzmq socket that is set up for `protocol: weir`: a ROUTER that binds, or a DEALER that connects.
class LineEnd {
public:
    /// `watched` outlives it, and runs `on_socket` or `on_monitor` when that descriptor is readable.
    LineEnd(const zeromq::ZmqContext& zmq, const SocketConfig& config, bool binds, WatchSet& watched,
            WatchSet::Handler on_socket, WatchSet::Handler on_monitor);

    zeromq::ZmqHandle handle;
    zeromq::ZmqMonitor monitor;

private:
    WatchSet::Watch socket_watch_;
    WatchSet::Watch monitor_watch_;
};

}  // namespace weir::transport::protocol
