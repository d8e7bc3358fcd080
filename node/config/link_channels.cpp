// Spells an entry of `links` out as sub-channels.

#include <fmt/core.h>

#include <algorithm>

#include "core/options/make_value.h"
#include "core/text.h"
#include "node/config/expansion.h"
#include "node/config/schema.h"

namespace weir::node {
namespace {

/// `DEVICE` or `DEVICE.CHANNEL`. For a stage with `replicas`, `device` is the first worker.
struct Named {
    DeviceIndex device = 0;
    std::string channel;
};

/// What stands in `from`, or in `to`.
struct Side {
    std::vector<End> frames;
    std::vector<Named> services;
    std::vector<Value> endpoints;
    /// How many of `frames` are a stage's second or later worker.
    std::size_t extra_workers = 0;

    /// How many the link names.
    std::size_t size() const { return frames.size() - extra_workers + services.size() + endpoints.size(); }
};

bool is_endpoint(const Value& end) {
    return end.as_text().find("://") != std::string::npos;
}

Named read_name(const Expansion& expansion, const Value& end, bool sending) {
    const std::span devices = std::span(expansion.config().devices).first(expansion.declared());
    const auto find = [&](std::string_view name) {
        return std::ranges::find(devices, name, &DeviceConfig::declared_name);
    };
    const auto index_of = [&](auto found) { return static_cast<DeviceIndex>(found - devices.begin()); };
    const std::string text = end.as_text();
    const std::string usual = sending ? "out" : "in";
    if (const auto whole = find(text); whole != devices.end()) {
        return {index_of(whole), usual};
    }
    const std::size_t dot = text.rfind('.');
    const auto owner = find(std::string_view(text).substr(0, dot));
    if (owner == devices.end() || text.ends_with('.')) {
        const std::vector<std::string_view> names = names_of(devices, &DeviceConfig::declared_name);
        end.fail(fmt::format("unknown device {}{}", end.describe(), suggestion(text, names)));
    }
    const std::string channel = text.substr(dot + 1);
    const bool known =
        channel == usual || (!sending && channel == owner->type->side_input) ||
        std::ranges::count(sending ? owner->outputs : owner->inputs, channel, &Port::channel) != 0;
    if (!known && owner->type->role != Role::service) {
        end.fail(fmt::format("device {} has no channel {} to {} on (did you mean {}?)",
                             in_quotes(owner->name), in_quotes(channel), sending ? "send" : "receive",
                             in_quotes(text.substr(0, dot + 1) + usual)));
    }
    return {index_of(owner), channel};
}

Side read_side(Expansion& expansion, const Value& ends, bool sending) {
    Side side;
    std::vector<DeviceIndex> seen;
    for (const Value& end : ends.items()) {
        if (is_endpoint(end)) {
            side.endpoints.push_back(end);
            continue;
        }
        const Named named = read_name(expansion, end, sending);
        const DeviceConfig& device = expansion.config().devices[named.device];
        if (device.type->role == (sending ? Role::sink : Role::readout)) {
            end.fail(fmt::format("a link cannot {} {}: a {} has no {}", sending ? "come from" : "go to",
                                 in_quotes(device.name), device.type->name, sending ? "output" : "input"));
        }
        if (std::ranges::count(seen, named.device) != 0) {
            end.fail(fmt::format("device {} is in this list twice", in_quotes(device.name)));
        }
        seen.push_back(named.device);
        if (device.type->role == Role::service) {
            side.services.push_back(named);
            continue;
        }
        // The sockets of a second input are numbered after those of the first.
        const bool second = !sending && named.channel == device.type->side_input;
        DeviceIndex worker = named.device;
        do {
            side.frames.push_back(expansion.add_port(worker, sending, second ? "in" : named.channel, end));
            side.frames.back().side = second;
            side.extra_workers += worker != named.device ? 1 : 0;
        } while (++worker < expansion.declared() && expansion.config().devices[worker].replica > 1);
    }
    if (side.size() == 0) {
        ends.fail("this list names no device");
    }
    return side;
}

/// Gives a link that leads only to devices which must never block the defaults for that.
Value with_defaults(const Expansion& expansion, Value link) {
    const std::span<const Value> ends = link["to"].items();
    const auto never_blocks = [&](const Value& end) {
        return end.is_scalar() && !is_endpoint(end) &&
               expansion.config().devices[read_name(expansion, end, false).device].type->never_blocks;
    };
    if (!ends.empty() && std::ranges::all_of(ends, never_blocks) && link["when_full"].is_null()) {
        link.set("when_full", "drop_newest");
        link.set("queue", link["queue"].is_null() ? Value(tap_queue) : link["queue"]);
    }
    return link;
}

class LinkExpander {
public:
    LinkExpander(Expansion& expansion, const Value& link)
        : expansion_(expansion),
          link_(link),
          pattern_(link.has("pattern") ? link["pattern"].as_text() : "push"),
          from_(read_side(expansion, link["from"], true)),
          to_(read_side(expansion, link["to"], false)) {}

    void expand() {
        check_pattern();
        if (from_.endpoints.empty() && to_.endpoints.empty()) {
            refuse_key("protocol", "an endpoint");
            for (const Option& option : transport::network_schema()) {
                refuse_key(option.name, "an endpoint");
            }
            join_devices();
        } else {
            join_endpoints();
        }
        if (!has_inlet_) {
            refuse_key("format", "messages that become frames");
            refuse_key("pool", "messages that become frames");
        }
        if (!has_inlet_ && !has_outlet_) {
            refuse_key("frames_per_message", "frames that become messages");
        }
    }

private:
    void refuse_key(std::string_view key, std::string_view wanted) const {
        if (link_.has(key)) {
            link_[key].fail(
                fmt::format("{} is only for a link with {}: leave it out", in_quotes(key), wanted));
        }
    }

    void check_pattern() const {
        if (to_.size() > 1 && !link_.has("pattern")) {
            link_.fail(
                "a link to several devices needs a 'pattern': push shares the frames among them, and pub "
                "gives every frame to each");
        }
        if (pattern_ == "pair" && from_.size() + to_.size() + from_.extra_workers + to_.extra_workers != 2) {
            link_["pattern"].fail("a 'pair' link has exactly one device on each side: use push or pub");
        }
    }

    /// The keys of a sub-channel on the sending or the receiving side.
    Value socket_keys(bool sending, std::string_view transport, Value address) const {
        Value keys = placed(Value::map(), link_.place());
        keys.set("type", sending || pattern_ == "pair" ? pattern_ : pattern_ == "pub" ? "sub" : "pull");
        keys.set("transport", transport);
        keys.set("method", sending ? "connect" : "bind");
        keys.set("address", std::move(address));
        keys.set(sending ? "snd_buf_size" : "rcv_buf_size", link_["queue"]);
        if (sending) {
            keys.set("when_full", link_["when_full"]);
        }
        return keys;
    }

    /// The endpoints as one address, each checked at its own place.
    Value joined(const std::vector<Value>& endpoints, bool binds) const {
        std::string text;
        for (const Value& endpoint : endpoints) {
            transport::parse_addresses(endpoint, binds);
            text += (text.empty() ? "" : ",") + endpoint.as_text();
        }
        return placed(text, endpoints.front().place());
    }

    bool acknowledged() const { return !link_.has("protocol") || link_["protocol"].as_text() == "weir"; }

    Value endpoint_keys(const std::vector<Value>& endpoints, bool sending) const {
        Value keys = socket_keys(sending, "zeromq", joined(endpoints, !sending));
        keys.set("protocol", acknowledged() ? "weir" : "plain");
        for (const Option& option : transport::network_schema()) {
            if (link_.has(option.name)) {
                keys.set(option.name, link_[option.name]);
            }
        }
        if (acknowledged() && !(sending ? from_ : to_).frames.empty()) {
            if (sending && pattern_ == "pub" && keys["address"].as_text().starts_with('@')) {
                endpoints.front().fail(
                    "an acknowledged 'pub' needs an endpoint for each receiver: list them, or give "
                    "'protocol: plain'");
            }
            keys.set("type", sending ? "push" : "pull");
            keys.set("max_message_size", "2 GiB");
            keys.erase("when_full");
        }
        return keys;
    }

    End add_outlet(Value keys, std::size_t peers) {
        has_outlet_ = true;
        // A lossy link drops before the gateway, in the ledger. Only a pub must also drop for one peer alone.
        if (pattern_ != "pub") {
            keys.erase("when_full");
        }
        if (link_["when_full"].as_text() == "block") {
            keys.set("linger", "forever");
        }
        keys.set("frames_per_message", link_["frames_per_message"]);
        return expansion_.add_outlet(from_.frames, keys, peers);
    }

    End add_inlet(Value keys) {
        has_inlet_ = true;
        keys.set("format", link_["format"]);
        keys.set("pool", link_["pool"]);
        return expansion_.add_inlet(to_.frames, keys);
    }

    void add_routes(const std::vector<End>& senders, const std::vector<End>& receivers) {
        for (const End& sender : senders) {
            expansion_.add_route({sender, receivers, link_});
        }
    }

    /// Each receiver of messages binds an address of its own, and each sender connects to all.
    void join_devices() {
        std::string addresses;
        const auto new_receiver = [&] {
            const std::string address = expansion_.private_address();
            addresses += (addresses.empty() ? "" : ",") + address;
            return socket_keys(false, "shmem", address);
        };
        for (const Named& service : to_.services) {
            expansion_.add_to_service(service.device, {service.channel, new_receiver()});
        }
        std::vector<End> receivers = to_.frames;
        if (!from_.frames.empty() && !to_.services.empty()) {
            receivers.push_back(add_outlet(socket_keys(true, "shmem", addresses), to_.services.size()));
        }
        add_routes(from_.frames, receivers);
        if (!from_.services.empty() && !to_.frames.empty()) {
            add_routes({add_inlet(new_receiver())}, to_.frames);
        }
        for (const Named& service : from_.services) {
            expansion_.add_to_service(service.device,
                                      {service.channel, socket_keys(true, "shmem", addresses)});
        }
    }

    void join_endpoints() {
        const bool outgoing = !to_.endpoints.empty();
        if (outgoing && !from_.endpoints.empty()) {
            link_.fail("a link cannot have endpoints on both sides: put a 'relay' between them");
        }
        const Side& outside = outgoing ? to_ : from_;
        const Side& inside = outgoing ? from_ : to_;
        Value keys = endpoint_keys(outside.endpoints, outgoing);
        if (!inside.services.empty() || !outside.services.empty()) {
            if (inside.size() != 1 || outside.size() != outside.endpoints.size()) {
                link_.fail(
                    "a link with endpoints and a service can have no other device: give each its own link");
            }
            expansion_.add_to_service(inside.services[0].device,
                                      {inside.services[0].channel, std::move(keys)});
            return;
        }
        std::vector<End> senders = from_.frames;
        std::vector<End> receivers = to_.frames;
        if (outgoing && acknowledged() && pattern_ == "pub") {
            // Each endpoint acknowledges every frame by itself.
            refuse_key("route_by", "'pattern: push'");
            const std::span<const Value> servers = link_["curve"]["server"].items();
            for (std::size_t at = 0; at < outside.endpoints.size(); ++at) {
                Value own = endpoint_keys({outside.endpoints[at]}, true);
                if (servers.size() == outside.endpoints.size()) {
                    own.find("curve")->set("server", servers[at]);
                }
                receivers.push_back(add_outlet(std::move(own), 0));
            }
        } else if (outgoing) {
            receivers.push_back(add_outlet(std::move(keys), 0));
        } else {
            senders.push_back(add_inlet(std::move(keys)));
        }
        add_routes(senders, receivers);
    }

    Expansion& expansion_;
    const Value& link_;
    std::string pattern_;
    Side from_;
    Side to_;
    bool has_inlet_ = false;
    bool has_outlet_ = false;
};

}  // namespace

Value Expansion::add_link(const Value& given) {
    Value link = apply_schema(link_schema(), with_defaults(*this, given), "a link", config_.folder);
    LinkExpander(*this, link).expand();
    return link;
}

}  // namespace weir::node
