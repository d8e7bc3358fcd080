#pragma once

#include <span>
#include <string>

#include "core/options/value.h"

namespace weir::transport {

// Both give a device's keys for read_channels(): `channels`, and `transport`, which is FairMQ's default,
// zeromq. A sub-channel without `rateLogging` gets FairMQ's default. Both throw UsageError with the place.

/// The device whose `id` or `key` is `id`, in a file of `fairMQOptions`.
Value fairmq_device_keys(const std::string& json_path, const std::string& id);

/// Each flag is one argument of --channel-config: "name=data,type=push,method=bind,address=tcp://*:5555".
/// A repeated `address` makes another sub-channel.
Value channel_config_keys(std::span<const std::string> flags);

}  // namespace weir::transport
