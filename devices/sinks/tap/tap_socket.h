#pragma once

#include <memory>

#include "core/allow_list.h"
#include "core/counters.h"
#include "core/endpoint.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::devices {

/// Reads `tcp://host:port`. Without a host it is 127.0.0.1. Throws UsageError with the place.
Endpoint parse_tap_address(const Value& address);

/// What a tap sends: the three parts of one ZeroMQ message.
struct TapMessage {
    std::string topic;
    std::string json;
    std::vector<std::byte> frame;
};

/// One end of a tap: a ZeroMQ PUB or SUB socket with a short queue. No call waits for the other end.
class TapSocket {
public:
    /// Both throw Error with the cause. Beyond loopback, a publisher admits only the `allowed`.
    static TapSocket publisher(const Endpoint& endpoint, AllowList allowed, Counter& refused);
    static TapSocket subscriber(const Endpoint& endpoint);

    /// Of a publisher: where it is bound, with a number for the host and for port 0.
    const Endpoint& endpoint() const { return endpoint_; }

    /// A viewer whose queue is full misses the message.
    void send(const TapMessage& message);

    /// Takes the next message, if there is one. One that has not three parts comes with no JSON.
    bool receive(TapMessage& message);
    /// Becomes readable when there may be a message, once receive() has found none.
    int fd() const { return socket_.fd(); }

private:
    TapSocket(int type, const Endpoint& endpoint);

    Endpoint endpoint_;
    std::unique_ptr<transport::zeromq::ZmqContext> context_ =
        std::make_unique<transport::zeromq::ZmqContext>();
    transport::zeromq::ZmqHandle socket_;
};

}  // namespace weir::devices
