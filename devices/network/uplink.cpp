#include <fmt/core.h>

#include <algorithm>

#include "core/log.h"
#include "devices/committed_keys.h"
#include "devices/loop/consumer_loop.h"
#include "devices/network/network.h"
#include "devices/network/outbox.h"
#include "transport/channel/lone_channel.h"

namespace weir {
namespace {

/// A receiver that is only a moment late is no trouble.
constexpr Duration receiver_patience = 500ms;
/// How long the end of the run waits for a receiver that is away, and for one that is there.
constexpr Duration absent_patience = 3s;
constexpr Duration present_patience = 20s;

bool fails_over(const SocketConfig& config) {
    return !config.keys["failover"].is_null() && config.keys["failover"].as_flag();
}

class UplinkLoop final : public ConsumerLoop {
public:
    explicit UplinkLoop(Launch& launch)
        : ConsumerLoop(launch),
          port_(launch.options["socket"], page_.channels),
          outbox_(port_, launch.stream, launch.node + "/" + launch.name()),
          watch_(port_.open(outbox_.mesh(), waiter_)),
          keys_(launch.memory) {
        page_.held.set(keys_.count());
    }

private:
    bool ready() const override { return outbox_.ready(); }
    void retire(const Origin& origin) override { outbox_.retire(origin); }

    void take(const Inputs::Delivery& delivery) override {
        const Batch batch = delivery.received.batch();
        if (batch.is_tick()) {
            inputs_.complete(delivery.receipt, Fate::delivered);
        } else {
            outbox_.add(batch, **delivery.received.origin, delivery.receipt);
        }
    }

    bool work(Instant time) override {
        port_.service(time);
        bool worked = outbox_.poll(time);
        worked |= take_burst();
        if (upstream() != LinkState{} || !ready()) {
            outbox_.hurry();
        }
        // With every frame acknowledged, the totals alone must not fail the run. A readout that is stopped
        // before its start sends them too, and does not say that it drains.
        if (troubled_ && (upstream().draining || !started())) {
            outbox_.forgo_notes();
        }
        outbox_.mesh().flush();
        worked |= complete();
        inputs_.flush();
        return worked;
    }

    /// Death before the commit: the frames come again, and their receivers know the keys.
    bool complete() {
        const std::vector<Outbox::Done> done = outbox_.take_done();
        if (done.empty()) {
            return false;
        }
        for (const Outbox::Done& each : done) {
            if (each.keys.count != 0) {
                keys_.add(each.keys);
            }
        }
        keys_.commit();
        page_.held.set(keys_.count());
        for (const Outbox::Done& each : done) {
            inputs_.complete(each.receipt, Fate::delivered);
            page_.progress.add(each.keys.count);
        }
        return true;
    }

    // A ticket that is still open here came on a lossy link, whose sender has given it up and counted it.
    bool finished(Instant time) override {
        if (!inputs_over()) {
            return false;
        }
        if (ended_ == never) {
            ended_ = time;
            port_.show(ChannelState::stop);
            outbox_.end();
        }
        const bool all_heard = outbox_.all_heard_end() && outbox_.ends_heard() >= expected_receivers();
        if (left_ == never &&
            (all_heard || time - ended_ > (outbox_.all_heard_end() ? absent_patience : present_patience))) {
            if (!all_heard) {
                log_warning("a receiver has not heard that the run has ended, and may wait to be stopped");
            }
            left_ = time;
            outbox_.mesh().leave();
        }
        return left_ != never && (outbox_.mesh().has_left() || time - left_ > 1s);
    }

    std::size_t expected_receivers() const {
        const SocketConfig& config = port_.config();
        const bool one_is_enough = !config.keys["send_to"].is_null() || fails_over(config);
        return one_is_enough ? 1 : config.addresses.size();
    }

    void announce(Instant time) override {
        ConsumerLoop::announce(time);
        port_.counters().queue_depth.set(outbox_.open());
        if (blocked_since_ != never) {
            port_.counters().blocked.add(static_cast<std::uint64_t>((time - blocked_since_).count()));
        }
        blocked_since_ = ready() ? never : time;

        alone_since_ = outbox_.has_receiver() || ended_ != never ? never : std::min(alone_since_, time);
        const bool troubled = alone_since_ != never && time - alone_since_ >= receiver_patience;
        if (troubled != std::exchange(troubled_, troubled)) {
            page_.trouble.set(troubled ? fmt::format("no receiver on {} ({})", port_.config().name(),
                                                     port_.counters().address.get())
                                       : "");
        }
    }

    Instant prepare_to_sleep(Instant time) override {
        const Instant links = ConsumerLoop::prepare_to_sleep(time);
        if (upstream() != LinkState{}) {
            outbox_.hurry();
        }
        const Instant own = outbox_.awaits_memory() ? time + 1ms : ended_ != never ? time + 20ms : never;
        return std::min({links, own, port_.prepare_to_sleep(time)});
    }

    MeshPort port_;
    Outbox outbox_;
    Waiter::Watch watch_;
    CommittedKeys keys_;
    Instant blocked_since_ = never;
    Instant alone_since_ = never;
    bool troubled_ = false;
    Instant ended_ = never;
    Instant left_ = never;
};

void check_uplink(const Value& options, std::span<const Upstream> upstream) {
    const ChannelsConfig channels = LoneChannel::read(options["socket"]);
    const SocketConfig& socket = channels.sockets.front();
    const Value& field = socket.keys["route_by"];
    if (field.is_null()) {
        return;
    }
    if (std::ranges::any_of(socket.addresses, &ChannelAddress::binds) || fails_over(socket)) {
        field.fail("'route_by' needs an endpoint for each receiver: none may bind, or be a 'failover'");
    }
    for (const ChannelAddress& address : socket.addresses) {
        if (std::ranges::count(socket.addresses, address.text(), &ChannelAddress::text) > 1) {
            field.fail(fmt::format("'route_by' needs each receiver once, but {} is in the list twice",
                                   address.text()));
        }
    }
    for (const Upstream& kind : upstream) {
        if (kind.packed) {
            field.fail("'route_by' cannot read compressed frames: compress on the receiving node");
        }
        routing_field(kind.format, field);
    }
}

}  // namespace

const DeviceType& uplink_type() {
    static const DeviceType type{
        .name = "uplink",
        .summary = "Sends frames to other nodes, which acknowledge them.",
        .role = Role::sink,
        .check = check_uplink,
        .takes_packed = true,
        .run = [](Launch& launch) { UplinkLoop(launch).run(); },
    };
    return type;
}

}  // namespace weir
