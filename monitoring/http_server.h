#pragma once

#include <functional>
#include <memory>

#include "core/options/value.h"
#include "monitoring/status.h"

namespace weir::monitoring {

struct HttpAddress {
    std::string host = "127.0.0.1";
    /// 0 picks a free port.
    std::uint16_t port = 9410;
    /// Whether the user named no address. If so, another port is used when this one is taken.
    bool is_default = true;
};

/// Serves the routes on its own thread until it is destroyed. Each client's memory and time are limited, and
/// the clients together cannot use up the descriptors that the supervisor needs.
class HttpServer {
public:
    /// `read_status` is called on that thread, once for each request. Throws Error if it cannot listen.
    HttpServer(const HttpAddress& address, std::function<NodeStatus()> read_status);
    ~HttpServer();

    /// "http://127.0.0.1:9410"
    std::string url() const;

private:
    struct State;
    std::unique_ptr<State> state_;
};

/// Another node's /api/status, from the server at `url`. Throws Error.
Value fetch_report(const std::string& url);

}  // namespace weir::monitoring
