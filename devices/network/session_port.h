#pragma once

#include "core/waiter.h"
#include "transport/channel/channel_config.h"
#include "transport/channel/rate_log.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::devices {

/// Runs the SessionEndpoint of an uplink or a downlink in the device's loop, and holds its configuration and
/// counters.
class SessionPort {
public:
    /// `description` is from GatewaySocket::describe().
    SessionPort(const Value& description, ChannelTable& table);

    const transport::zeromq::ZmqContext& zmq() const { return zmq_; }
    const transport::SocketContext& context() const { return context_; }
    const transport::SocketConfig& config() const { return context_.config; }
    ChannelCounters& counters() const { return context_.counters; }
    void show(ChannelState state) { table_.state.set(static_cast<std::uint64_t>(state)); }

    /// Binds the mesh, and starts to connect it. Destroy the result before the mesh.
    [[nodiscard]] Waiter::Watch open(transport::SessionEndpoint& mesh, Waiter& waiter);
    /// Call it in each round. Throws Error when a name has not resolved by `init_timeout`.
    void service(Instant time);
    /// Returns until when to sleep.
    Instant prepare_to_sleep(Instant time);

private:
    transport::ChannelsConfig channels_;
    ChannelTable& table_;
    transport::zeromq::ZmqContext zmq_;
    transport::SocketContext context_;
    Instant opened_ = now();
    transport::RateLog rate_log_;
    transport::SessionEndpoint* endpoint_ = nullptr;
    bool connected_ = false;
    Instant poll_due_{};
};

}  // namespace weir::devices
