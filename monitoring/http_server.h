#pragma once

#include <functional>
#include <memory>

#include "core/options/value.h"
#include "monitoring/status.h"

namespace weir::monitoring {

struct HttpAddress {
    std::string host = "127.0.0.1";
    /// 0 picks a free one.
    std::uint16_t port = 9410;
    /// The user named no address, so when the port is taken another will do.
    bool is_default = true;
};

/// Serves the routes from a thread of its own, until it is destroyed. No client can take more than a little
/// memory or time, and together they leave the supervisor the descriptors that it needs.
class HttpServer {
public:
    /// `read_status` is called from that thread, once a request. Throws Error when it cannot listen.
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
