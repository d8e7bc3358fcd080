#include "transport/channel/gateway_socket.h"

#include <fmt/core.h>

#include "core/options/make_value.h"

namespace weir::transport {

Value GatewaySocket::describe(const std::string& device, std::size_t index, Value device_keys) {
    return map_of({{"device", device}, {"index", index}, {"keys", std::move(device_keys)}});
}

ChannelsConfig GatewaySocket::read(const Value& description) {
    const std::string device = description["device"].as_text();
    ChannelsConfig config = read_channels(description["keys"], device, "/");
    SocketConfig& socket = config.sockets.at(0);
    socket.index = description["index"].as_count();
    socket.identity = fmt::format("{}.{}.{}", device, socket.name(), to_text(socket.type));
    return config;
}

GatewaySocket::GatewaySocket(const Value& description, Waiter& waiter, ChannelTable& table)
    : table_(table),
      channels_(read(description), {.waiter = waiter, .table = table}),
      connected_(channels_.connect()) {}

void GatewaySocket::service(Instant time) {
    if (!connected_ && time >= channels_.deadline()) {
        connected_ = channels_.connect();
    }
    channels_.service(time);
}

Instant GatewaySocket::prepare_to_sleep(Socket::Readiness wanted) {
    const Channels::PollItem item{.wanted = wanted};
    return std::min(channels_.prepare_to_sleep({&item, 1}), channels_.deadline());
}

}  // namespace weir::transport
