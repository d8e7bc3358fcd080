#pragma once

#include "core/fd.h"
#include "transport/channel/socket_config.h"
#include "transport/channel/zeromq/monitor.h"

namespace weir::transport::protocol {

/// One descriptor that is readable when any of several is.
class WatchSet {
public:
    WatchSet();

    int fd() const { return epoll_.get(); }
    void add(int descriptor, std::uint64_t tag);
    void remove(int descriptor);
    /// The tags of some that are readable now. They hold until the next call.
    std::span<const std::uint64_t> ready();

private:
    Fd epoll_;
    std::vector<std::uint64_t> ready_;
};

/// A libzmq socket that is set up for `protocol: weir`: a ROUTER that binds, or a DEALER that connects.
class LineEnd {
public:
    /// `watched` outlives it, and has the socket under `2 * index` and its monitor under the next tag.
    LineEnd(const zeromq::ZmqContext& zmq, const SocketConfig& config, bool binds, WatchSet& watched,
            std::size_t index);
    LineEnd(const LineEnd&) = delete;
    LineEnd& operator=(const LineEnd&) = delete;
    ~LineEnd();

    zeromq::ZmqHandle handle;
    zeromq::ZmqMonitor monitor;

private:
    WatchSet& watched_;
};

}  // namespace weir::transport::protocol
