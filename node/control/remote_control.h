#pragma once

#include <list>

#include "core/waiter.h"
#include "node/control/request.h"
#include "transport/channel/zeromq/addresses.h"

namespace weir::node {

/// Answers `weir ctl` on other hosts, over CURVE. Nothing here blocks.
class RemoteControl {
public:
    /// Throws Error if it cannot bind.
    RemoteControl(const transport::SocketConfig& config, Waiter& waiter, ControlHandler handler);

    std::string address() const { return binding_->address().text(); }
    /// Takes requests, and sends the replies that are ready. Call it after each wait.
    void serve();

private:
    struct Client {
        std::string route;
        OpenRequest request;
    };

    bool receive();

    ControlHandler handler_;
    transport::zeromq::ZmqContext zmq_;
    transport::zeromq::ZmqHandle socket_{zmq_, ZMQ_ROUTER};
    std::optional<transport::zeromq::ZmqBinding> binding_;
    Waiter::Watch watch_;
    std::list<Client> clients_;
};

/// One exchange with such a server. `config` has one address, and the key `curve`. Throws Error.
std::string exchange_remotely(const transport::SocketConfig& config, const std::string& request);

}  // namespace weir::node
