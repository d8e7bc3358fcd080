#pragma once

#include "transport/channel/channels.h"

namespace weir::transport {

/// One sub-channel of a device, served by another process that has a loop of its own. No call waits. Its
/// counters are the first of the table.
class GatewaySocket {
public:
    /// `device_keys` are those of channel_device_schema(), with that one sub-channel in `channels`, and with
    /// absolute paths.
    static Value describe(const std::string& device, std::size_t index, Value device_keys);
    /// Throws UsageError with the place.
    static ChannelsConfig read(const Value& description);

    /// Binds, and starts to connect. Throws Error with the cause.
    GatewaySocket(const Value& description, Waiter& waiter, ChannelTable& table);

    const SocketConfig& config() const { return channels_.config().sockets.front(); }
    ChannelCounters& counters() const { return table_.sockets.front(); }
    void show(ChannelState state) { table_.state.set(static_cast<std::uint64_t>(state)); }

    Part allocate(std::size_t size) { return channels_.allocate(0, size); }
    Transfer send(const Message& message) { return channels_.send(0, message, Duration::zero()); }
    Transfer receive(Message& message) { return channels_.receive(0, message, Duration::zero()); }
    bool flushed() const { return channels_.flushed(); }

    /// Call it in each round.
    void service(Instant time);
    /// Returns until when to sleep.
    Instant prepare_to_sleep(Socket::Readiness wanted);

private:
    ChannelTable& table_;
    Channels channels_;
    bool connected_;
};

}  // namespace weir::transport
