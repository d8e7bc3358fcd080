#pragma once

#include <mutex>
#include <unordered_map>

#include "core/containers.h"
#include "transport/channel/message.h"
#include "transport/channel/socket_config.h"

namespace weir::transport {

/// Whether `subscriber` is to skip what `publisher`, of the same device, sends: because their addresses join
/// them, or because its key `skip_own` says that a proxy does.
bool hears_itself(const SocketConfig& subscriber, const SocketConfig& publisher);

/// Recognises a device's own messages when they come back to one of its subscribers. The wire does not name
/// the sender, so each published message cancels one received message with the same content. Use it only
/// where the messages do come back, or it drops another device's. Any thread may call it.
class OwnMessages {
public:
    /// Call it before the message can arrive.
    void expect(const Message& message);
    /// Returns whether the message was expected, and if so uses up that expectation.
    bool take(const Message& message);

private:
    struct Copies {
        /// How often the fingerprint is in `order_`.
        std::uint32_t listed = 0;
        std::uint32_t expected = 0;
    };

    static constexpr std::size_t remembered = 65536;

    std::mutex mutex_;
    Queue<std::uint64_t> order_;
    std::unordered_map<std::uint64_t, Copies> copies_;
};

}  // namespace weir::transport
