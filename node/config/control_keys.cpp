#include "node/config/control_keys.h"

#include <grp.h>

#include "core/endpoint.h"
#include "transport/channel/zeromq/curve_keys.h"

namespace weir::node {

std::optional<gid_t> control_group(const NodeConfig& config) {
    const Value& name = config.document["control"]["group"];
    if (name.is_null()) {
        return std::nullopt;
    }
    const group* found = ::getgrnam(name.as_text().c_str());
    if (found == nullptr) {
        name.fail("this host has no group " + name.describe());
    }
    return found->gr_gid;
}

std::optional<transport::SocketConfig> remote_control_socket(const NodeConfig& config) {
    const Value& control = config.document["control"];
    if (control["listen"].is_null() != control["curve"].is_null()) {
        control.fail("control from other hosts needs both 'listen' and 'curve'");
    }
    if (control["listen"].is_null()) {
        return std::nullopt;
    }
    const Endpoint listen = parse_endpoint(control["listen"]);
    transport::SocketConfig socket{
        .channel = "control",
        .type = transport::SocketType::router,
        .addresses = {{.binds = true, .name = listen.host.empty() ? "*" : listen.host, .port = listen.port}},
        .keys = control};
    transport::zeromq::check_curve(socket);
    return socket;
}

}  // namespace weir::node
