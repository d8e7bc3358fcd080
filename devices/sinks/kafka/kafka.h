#pragma once

#include "runtime/sink.h"

namespace weir::devices {

/// What lib/weir/kafka.so offers.
struct KafkaModule {
    /// Has librdkafka check the key `properties`. Throws UsageError with the place.
    void (*check)(const Value& options);
    /// The property `message.max.bytes`, or 0 if the user has not set it.
    ByteCount (*stated_limit)(const Value& options);
    std::unique_ptr<runtime::Sink> (*make_sink)(const runtime::DeviceContext& context,
                                                runtime::SinkHost& host);
};

/// The most bytes of frames that wait for the broker, but for the batch that passes it.
inline constexpr ByteCount kafka_window = 32 * mib;

}  // namespace weir::devices
