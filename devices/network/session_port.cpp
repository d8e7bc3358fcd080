#include "devices/network/session_port.h"

#include <malloc.h>

#include "core/error.h"
#include "core/log.h"
#include "core/options/units.h"
#include "transport/channel/channels.h"

namespace weir::devices {

SessionPort::SessionPort(const Value& description, ChannelTable& table)
    : channels_(transport::GatewaySocket::read(description)),
      table_(table),
      context_{channels_.sockets.front(), table.sockets.front(), [](const transport::SocketEvent&) {}},
      rate_log_(counters(), config().rate_logging, opened_) {
    // libzmq allocates each message. Memory that went back to the system would be faulted in again.
    ::mallopt(M_MMAP_THRESHOLD, 32 * mib);
    ::mallopt(M_TRIM_THRESHOLD, 256 * mib);
    ::mallopt(M_TOP_PAD, 64 * mib);
    counters().peers.set(0);
    counters().queue_depth.set(0);
}

Waiter::Watch SessionPort::open(transport::SessionEndpoint& mesh, Waiter& waiter) {
    endpoint_ = &mesh;
    mesh.bind();
    connected_ = mesh.connect();
    show(ChannelState::run);
    return waiter.watch(mesh.fd(), [this] { poll_due_ = {}; });
}

void SessionPort::service(Instant time) {
    if (time < poll_due_) {
        return;
    }
    poll_due_ = time + 1ms;
    connected_ = connected_ || endpoint_->connect();
    if (!connected_ && time - opened_ > config().init_timeout) {
        throw Error(fmt::format("{}: a host's name has not resolved in {}", config().name(),
                                duration_text(config().init_timeout)));
    }
    endpoint_->poll();
    if (const auto line = rate_log_.line(time)) {
        log_info("{}: {}", config().name(), *line);
    }
}

Instant SessionPort::prepare_to_sleep(Instant time) {
    poll_due_ = {};
    if (!endpoint_->prepare_to_sleep()) {
        return time;
    }
    return std::min({endpoint_->deadline(), rate_log_.due(), connected_ ? never : time + 20ms});
}

}  // namespace weir::devices
