#pragma once

#include "core/options/options.h"
#include "transport/channel/socket_config.h"

namespace weir::transport {

/// A device's channels.
struct ChannelsConfig {
    /// The sub-channels of one channel lie together, by index.
    std::vector<SocketConfig> sockets;
    /// The memory for messages that it sends over shmem.
    ByteCount pool_size = 256 * mib;
    /// The key `channels` in snake case, with absolute paths and every sub-channel spelt out. Reading it
    /// gives the same again.
    Value document;
};

/// The keys of a sub-channel that a link over the network also takes.
const Schema& network_schema();

/// The keys of a sub-channel.
const Schema& socket_schema();

/// Whether socket_schema() has the key, in weir's spelling or FairMQ's.
bool is_socket_key(std::string_view key);

/// The keys of a device that concern its channels.
const Schema& channel_device_schema();

/// Reads those keys of a device. `channels` maps a name to a sub-channel's keys, to a list of such, or to
/// defaults with `sockets` or `num_sockets`; or it is FairMQ's list with `name` keys. FairMQ's spelling of
/// each key is accepted. Without `transport` it is shmem. Throws UsageError with the place.
ChannelsConfig read_channels(const Value& device_keys, const std::string& device, const std::string& folder);

/// Splits a list of addresses at commas. The prefix `@` binds, `+` or `>` connects, and without a prefix
/// `binds` decides. Throws UsageError with the place.
std::vector<ChannelAddress> parse_addresses(const Value& text, bool binds);

}  // namespace weir::transport
