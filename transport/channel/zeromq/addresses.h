#pragma once

#include <sys/types.h>

#include "transport/channel/socket_config.h"
#include "transport/channel/zeromq/handles.h"

// An inproc address is an abstract Unix socket that admits only this process. libzmq's own inproc tells
// nothing of its peers, checks no types, and queues for a peer that has not come.

namespace weir::transport::zeromq {

/// An address that a socket is bound to. It removes its ipc file when it goes.
class ZmqBinding {
public:
    /// Takes a port from the range for port 0, and with `auto_bind` for a port that is in use. Takes over an
    /// ipc file only if it is a socket whose owner has gone. Throws Error with the cause.
    ZmqBinding(ZmqHandle& socket, ChannelAddress address, const SocketConfig& config);
    ZmqBinding(const ZmqBinding&) = delete;
    ZmqBinding& operator=(const ZmqBinding&) = delete;
    ~ZmqBinding();

    /// The bound address, with the port that was picked and with an IP address in place of an interface.
    const ChannelAddress& address() const { return address_; }

private:
    void bind_tcp(ZmqHandle& socket, const SocketConfig& config);
    void bind_local(ZmqHandle& socket);

    ChannelAddress address_;
    /// The inode of the ipc file, or 0.
    ino_t inode_ = 0;
};

/// An address that a socket connects to.
class ZmqDial {
public:
    explicit ZmqDial(ChannelAddress address) : address_(std::move(address)) {}

    /// Starts to connect, unless it has. Returns false while the host's name does not resolve; another thread
    /// waits for the name server. Throws Error with the cause.
    bool start(ZmqHandle& socket);
    /// Drops the connection and its queues at once, and starts again.
    void restart(ZmqHandle& socket);
    /// Lets start() connect another socket.
    void forget() { started_ = false; }

private:
    ChannelAddress address_;
    /// The address family once it is known, AF_UNSPEC if there is none, and negative until then.
    std::shared_ptr<std::atomic<int>> lookup_;
    bool started_ = false;
};

/// The host as an IP address, since libzmq binds to no host name. It may block, and throws Error.
std::string numeric_host(const std::string& host);

/// Applies `snd_kernel_size` and `rcv_kernel_size`.
void set_kernel_buffers(ZmqHandle& socket, const SocketConfig& config);

}  // namespace weir::transport::zeromq
