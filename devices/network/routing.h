#pragma once

#include "runtime/per_format.h"
#include "transport/protocol/reliable.h"

namespace weir::devices {

/// Chooses an uplink's receiver for each run of frames.
///
/// With `route_by`, a frame belongs to the address at that field's value modulo their number. All nodes with
/// the same list thus agree, without a word between them.
class Routing {
public:
    /// The place of an address in the list, or `anywhere`.
    using Target = std::size_t;
    static constexpr Target anywhere = SIZE_MAX;

    struct Run {
        std::uint32_t count = 0;
        Target target = anywhere;
    };

    Routing(const transport::SocketConfig& config, transport::ReliableSender& sender);

    /// The frames from `index` on that go the same way. Throws Error if their format lacks the field.
    Run run_at(const transport::Batch& batch, std::uint32_t index);
    /// A receiver with credit, or 0 if the frames must wait.
    transport::PeerId pick(Target target, Instant time);
    /// Whether `send_to` allows it.
    bool admits(const transport::SessionEndpoint::Peer& peer) const;

    void joined(const transport::SessionEndpoint::Peer& peer);
    void parted(const transport::SessionEndpoint::Peer& peer, transport::DisconnectReason disconnect_reason);

private:
    struct Place {
        transport::PeerId peer = 0;
        /// While it has no peer: until when its frames wait for one.
        Instant awaited_until{};
    };

    transport::ReliableSender& sender_;
    std::string send_to_;
    std::string field_;
    Duration wait_;
    std::vector<Place> places_;
    runtime::PerFormat<format::Field> fields_;
};

/// Throws UsageError, with the place, unless the format has the field.
const format::Field& routing_field(const format::Format& format, const Value& name);

}  // namespace weir::devices
