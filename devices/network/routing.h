#pragma once

#include <fmt/core.h>

#include "core/options/options.h"
#include "runtime/per_format.h"
#include "transport/protocol/reliable.h"
#include "transport/protocol/session_endpoint.h"

namespace weir::devices {

/// Throws UsageError, with the place, unless the format has the field.
inline const format::Field& routing_field(const format::Format& format, const Value& name) {
    const format::Field* field = format.field(name.as_text());
    if (field == nullptr) {
        name.fail(fmt::format("the frames on this link have no field {} to route by{}", name.describe(),
                              suggestion(name.as_text(), format.field_names())));
    }
    return *field;
}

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

    Routing(const transport::SocketConfig& config, transport::ReliableSender& sender)
        : sender_(sender),
          send_to_(text_of(config.keys["send_to"])),
          field_(text_of(config.keys["route_by"])),
          wait_(config.keys["reroute_after"].is_null() ? 10s : config.keys["reroute_after"].as_duration()),
          places_(config.addresses.size(), {.awaited_until = now() + wait_}),
          fields_([this](const format::Format& format) { return routing_field(format, field_); }) {}

    /// The frames from `index` on that go the same way. Throws Error if their format lacks the field.
    Run run_at(const transport::Batch& batch, std::uint32_t index) {
        if (field_.empty() || batch.is_packed()) {
            return {batch.size() - index};
        }
        const format::Field& field = fields_.of(batch.stream());
        const auto target_of = [&](std::uint32_t at) {
            return field.read(batch.frame(at).data()) % places_.size();
        };
        Run run{1, target_of(index)};
        while (index + run.count < batch.size() && target_of(index + run.count) == run.target) {
            ++run.count;
        }
        return run;
    }

    /// A receiver with credit, or 0 if the frames must wait.
    transport::PeerId pick(Target target, Instant time) {
        if (target == anywhere) {
            return sender_.pick(send_to_);
        }
        for (std::size_t tried = 0; tried < places_.size(); ++tried) {
            const Place& place = places_[(target + tried) % places_.size()];
            if (place.peer != 0) {
                return sender_.credit(place.peer) != 0 ? place.peer : 0;
            }
            if (time < place.awaited_until) {
                break;
            }
        }
        return 0;
    }

    /// Whether `send_to` allows it.
    bool admits(const transport::SessionEndpoint::Peer& peer) const {
        return transport::goes_by(peer, send_to_);
    }

    void joined(const transport::SessionEndpoint::Peer& peer) {
        if (peer.address < places_.size() && admits(peer)) {
            places_[peer.address].peer = peer.id;
        }
    }

    void parted(const transport::SessionEndpoint::Peer& peer, transport::DisconnectReason disconnect_reason) {
        for (Place& place : places_) {
            if (place.peer == peer.id) {
                place = {.awaited_until =
                             now() + (disconnect_reason == transport::DisconnectReason::left ? 0s : wait_)};
            }
        }
    }

private:
    struct Place {
        transport::PeerId peer = 0;
        /// While it has no peer: until when its frames wait for one.
        Instant awaited_until{};
    };

    static std::string text_of(const Value& key) { return key.is_null() ? "" : key.as_text(); }

    transport::ReliableSender& sender_;
    std::string send_to_;
    std::string field_;
    Duration wait_;
    std::vector<Place> places_;
    runtime::PerFormat<format::Field> fields_;
};

}  // namespace weir::devices
