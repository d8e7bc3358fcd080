#pragma once

// What a tap and `weir tap` share: how sample frames are chosen and described, and the socket between them.

#include <memory>
#include <optional>
#include <unordered_map>

#include "core/allow_list.h"
#include "core/counters.h"
#include "core/endpoint.h"
#include "format/format.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::devices {

inline constexpr std::string_view usual_tap_address = "tcp://127.0.0.1:5556";

/// The format's `source` and `fields` entries by name. Empty for a frame that is shorter than its header.
Value decode_fields(const format::Format& format, ByteView frame);

/// "fec=2" or "station=1,thread=0", as in the metrics.
std::string source_of(const format::Format& format, ByteView frame);

/// Tells apart the sources of frames of one `origin`, such as a stream.
std::uint64_t source_key(std::uint64_t origin, const format::Format& format, ByteView frame);

/// Chooses frames at a bounded rate. Of those on offer, the source that has waited longest goes first, with
/// its newest frame. The caller keeps the chosen frame.
class Sampler {
public:
    /// `rate` is a frame or byte rate, or `max`. Throws UsageError.
    explicit Sampler(const Value& rate);

    /// Whether this frame replaces the chosen one.
    bool offer(std::uint64_t source);

    /// When the chosen frame may go; `never` without one.
    Instant due() const { return chosen_ ? next_ : never; }
    /// No frame may go before this.
    Instant next() const { return next_; }
    /// The chosen frame has gone.
    void sent(Instant time, ByteCount bytes);

private:
    std::optional<Rate> rate_;
    Instant next_{};
    std::optional<std::uint64_t> chosen_;
    std::uint64_t chosen_turn_ = 0;
    /// When each source last went, counted in frames from 1.
    std::unordered_map<std::uint64_t, std::uint64_t> turns_;
    std::uint64_t turn_ = 0;
};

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

    /// Where a publisher is bound, with a numeric host and the port that it really got.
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
