#pragma once

#include <functional>
#include <list>
#include <optional>

#include "core/message_socket.h"
#include "core/value.h"
#include "core/waiter.h"

namespace weir {

/// Where a node of this user listens by default: a name in the abstract namespace, written with a leading
/// '@'. It goes with the process, however that ends.
std::string default_control_address(std::string_view node);

/// Answers `weir ctl`, for the node's own user and root. A connection carries one request, in one message,
/// and the answer, in as many as it takes; both are JSON. Nothing here blocks.
class ControlServer {
public:
    /// Returns the result, or throws Error or UsageError, which the client then throws.
    using Handler = std::function<Value(const Value& request)>;

    /// `address` is a path or "@NAME". Throws Error if it is taken or cannot be bound.
    ControlServer(std::string address, Waiter& waiter, Handler handler);
    ControlServer(const ControlServer&) = delete;
    ControlServer& operator=(const ControlServer&) = delete;
    ~ControlServer();

    /// Call it now and then: after running out of descriptors, the server rests until this call.
    void resume() { watch_.set_events(POLLIN); }

private:
    struct Client {
        MessageSocket socket;
        Waiter::Watch watch;
        std::string answer;
        std::size_t sent = 0;
    };

    void accept();
    /// Returns whether the client needs more.
    bool serve(Client& client);
    std::string answer(const Client& client, std::string_view request) const;

    std::string address_;
    Waiter& waiter_;
    Handler handler_;
    Fd listener_;
    Waiter::Watch watch_;
    std::list<Client> clients_;
};

/// Returns the node's result. It must run as this user or root, unless `any_user`. Throws Error, also when
/// no answer comes in time, and UsageError if the node finds the request wrong.
Value ask_node(const std::string& address, const Value& request, bool any_user);

}  // namespace weir
