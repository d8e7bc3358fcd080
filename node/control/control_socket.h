#pragma once

#include <sys/types.h>

#include <list>
#include <optional>

#include "core/message_socket.h"
#include "core/waiter.h"
#include "node/control/request.h"
#include "transport/channel/zeromq/addresses.h"

namespace weir::node {

/// Where a node of this user listens by default: a name in the abstract namespace, written with a leading
/// '@'. It goes with the process, however that ends.
std::string default_control_address(std::string_view node);

/// Answers `weir ctl`, for the node's own user, root, and the members of a group. A connection carries one
/// request, in one message, and the answer, in as many as it takes; both are JSON. Nothing here blocks.
class ControlServer {
public:
    /// `address` is a path or "@NAME". Throws Error if it is taken or cannot be bound.
    ControlServer(std::string address, std::optional<gid_t> group, Waiter& waiter, ControlHandler handler);
    ControlServer(const ControlServer&) = delete;
    ControlServer& operator=(const ControlServer&) = delete;
    ~ControlServer();

    /// Call it after each wait. It sends the replies that have become ready. After running out of
    /// descriptors, the server rests until this call.
    void resume();
    bool has_waiting() const;
    /// A reply is on its way to a client that has read some of it lately.
    bool is_sending() const;

private:
    struct Client {
        MessageSocket socket;
        Waiter::Watch watch;
        std::optional<OpenRequest> request;
        std::string answer;
        Instant served{};
        std::size_t sent = 0;
    };

    void accept();
    /// Returns whether the client needs more.
    bool serve(Client& client);
    bool is_trusted(const MessageSocket& socket) const;

    std::string address_;
    std::optional<gid_t> group_;
    Waiter& waiter_;
    ControlHandler handler_;
    Fd listener_;
    Waiter::Watch watch_;
    std::list<Client> clients_;
};

/// Sends one request to such a server, and returns its reply. Throws Error.
std::string exchange_locally(const std::string& address, const std::string& request);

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
