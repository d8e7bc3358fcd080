#pragma once

#include <map>

#include "node/config/node_config.h"

namespace weir::node {

/// A sub-channel of a frame device: its place in DeviceConfig::inputs or `outputs`.
struct End {
    DeviceIndex device = 0;
    std::uint16_t port = 0;
    /// Whether this is the device's second input, such as a trigger's.
    bool side = false;
};

/// The supervised edges that leave one sub-channel.
struct Route {
    End from;
    std::vector<End> to;
    /// `pattern`, `queue`, `when_full` and `buffer`, as in a link. Errors point to its place.
    Value keys;
};

/// A sub-channel that carries messages, on its way to the process that will serve it.
struct SocketKeys {
    std::string channel;
    /// Those of socket_schema().
    Value keys;
};

/// Turns the devices' `channels` and the `links` into routes, gateways and the channels of services. The
/// result depends only on the document and on NodeConfig::instance.
class Expansion {
public:
    /// The devices have their names, types and options. Gateways are added behind them, still unplanned.
    /// Every call throws UsageError with the place.
    explicit Expansion(NodeConfig& config);

    /// Call it once, before the links.
    void add_declared_channels();
    /// Returns the link after its schema.
    Value add_link(const Value& given);
    /// Gives each service its channels, and returns the routes.
    std::vector<Route> finish();

    // add_declared_channels() and add_link() are built from the functions below.

    const NodeConfig& config() const { return config_; }
    /// How many devices the user named.
    std::size_t declared() const { return declared_; }

    /// Gives a frame device the next sub-channel of `channel`.
    End add_port(DeviceIndex device, bool sending, const std::string& channel, const Value& blamed);
    void add_route(Route route) { routes_.push_back(std::move(route)); }
    void add_to_service(DeviceIndex service, SocketKeys sub_channel);

    /// Adds the gateway that sends what comes from `senders` on a socket with these keys, and returns its
    /// input. It waits for `peers` receivers before its first message.
    End add_outlet(std::span<const End> senders, const Value& keys, std::size_t peers = 0);
    /// Adds the gateway that receives for `receivers`, and returns its output.
    End add_inlet(std::span<const End> receivers, const Value& keys);

    /// A new address on shmem that no other node, or run of this one, has.
    std::string private_address();

private:
    DeviceConfig& add_gateway(std::span<const End> ends, bool sending, const Value& keys);

    NodeConfig& config_;
    std::size_t declared_;
    std::vector<Route> routes_;
    std::map<DeviceIndex, std::vector<SocketKeys>> services_;
    std::map<std::pair<DeviceIndex, std::string>, std::size_t> next_index_;
    std::size_t addresses_ = 0;
};

/// Replaces the `channels`, the endpoints and the services of a document that is not yet checked by what they
/// expand to: links between frame devices, a readout for each incoming gateway, and a discard for each
/// outgoing one. A document without any is left as it is.
void flatten_for_replay(Value& document, const std::string& folder);

/// Finds the type of each entry of `devices`. The options are still as the user wrote them.
std::vector<DeviceConfig> name_devices(const Value& devices, const std::string& folder);

/// Those keys of a device that channel_device_schema() has.
Value channel_keys_of(const Value& options);

/// Fills `config.topology` from the routes and `config.devices`, and checks the whole graph. Throws
/// UsageError with the place.
void make_topology(std::span<const Route> routes, NodeConfig& config);

/// Throws UsageError at the value's place, with the nearest name, when there is no such device.
DeviceIndex find_device(const Topology& topology, const Value& name);

/// Fills in each device's `peers`, from the addresses of all that carry messages.
void find_peers(NodeConfig& config);

}  // namespace weir::node
