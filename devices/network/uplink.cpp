#include <fmt/core.h>

#include <algorithm>

#include "core/log.h"
#include "core/options/units.h"
#include "core/outcome.h"
#include "devices/network/network.h"
#include "devices/network/unacked_batches.h"
#include "runtime/process_context.h"
#include "runtime/sink.h"
#include "transport/channel/channels.h"

namespace weir::devices {
namespace {

/// A receiver that is only a moment late is no trouble.
constexpr Duration receiver_patience = 500ms;
/// How long the end of the run waits for a receiver that has never come or is behind a lossy link, and for
/// one that is there and has written all.
constexpr Duration absent_patience = 3s;
constexpr Duration present_patience = 20s;
/// The part of the kept memory that holds the receivers' marks.
constexpr ByteCount marks_memory = 16 * mib;

bool fails_over(const transport::SocketConfig& config) {
    return !config.keys["failover"].is_null() && config.keys["failover"].as_flag();
}

/// Sends batches straight from their pools. A batch is safe once another node has acknowledged it.
class Uplink final : public runtime::Sink {
public:
    Uplink(const runtime::DeviceContext& context, runtime::SinkHost& host)
        : host_(host),
          process_(*context.process),
          page_(process_.page),
          port_(context.options["socket"], page_.channels),
          lossy_(is_on_lossy_branch(process_.topology, process_.self)),
          receivers_(context.memory.first(marks_memory), std::min(absence_grace, process_.drain / 2),
                     longest_absence(process_.drain)),
          unacked_(port_, process_.stream, process_.node + "/" + process_.name(), receivers_, !lossy_),
          watch_(port_.open(unacked_.endpoint(), context.waiter)),
          awaiting_write_(page_.counters.get("awaiting_write", "Acknowledged frames that are not yet written",
                                             CounterKind::gauge)),
          unwritten_(
              page_.counters.get("unwritten", "Acknowledged frames that a lost receiver had not written")),
          failed_receivers_(
              page_.counters.get("failed_receivers", "Receivers behind which frames were lost")) {}

private:
    Traits traits() const override { return {.forwards_batches = true}; }
    bool ready() const override { return unacked_.ready(); }
    void write(const transport::Batch& batch) override { unacked_.add(batch, host_.pin_batch()); }

    bool poll(Instant time, bool /*hurry*/) override {
        const runtime::SinkHost::State state = host_.state();
        port_.service(time);
        const bool worked = unacked_.poll(time);
        if (state.senders != transport::LinkState{} || !ready()) {
            unacked_.hurry();
        }
        // With every frame acknowledged, the totals alone must not fail the run. A readout that is stopped
        // before its start sends them too, and does not say that it drains.
        if (troubled_ && (state.senders.draining || !state.started)) {
            unacked_.forgo_notes();
        }
        unacked_.show_stalled(state.senders.stalled || !ready());
        unacked_.endpoint().flush();
        show_unwritten(time);
        show_state(time);
        for (const std::uint64_t batch : unacked_.take_done()) {
            host_.mark_safe(batch);
        }
        return worked;
    }

    /// Shows the unwritten frames: to the user, and to the downlinks of this node if it is a middle one. Call
    /// it before the frames complete.
    void show_unwritten(Instant time) {
        receivers_.commit();
        const std::uint64_t given_up = totals_.given_up;
        totals_ = receivers_.totals(time);
        host_.show_unwritten(totals_.oldest, receivers_.take_reported_loss() || totals_.given_up > given_up);
        awaiting_write_.set(totals_.held + totals_.awaited);
        // Whatever is not confirmed when the run ends must count as lost.
        unwritten_.set(left_ == never ? totals_.lost : totals_.given_up + totals_.awaited + totals_.held);
        failed_receivers_.set(totals_.failed_receivers);
        if (receivers_.take_movement()) {
            last_movement_ = time;
        }
    }

    bool sync(Instant requested) override {
        const bool synced = unacked_.sync(requested);
        unacked_.endpoint().flush();
        return synced;
    }

    // A batch that is still open here came on a lossy link, whose sender has given it up and counted it.
    bool finish() override {
        const Instant time = now();
        if (!host_.await_last_assessment()) {
            return false;
        }
        if (ended_ == never) {
            ended_ = time;
            last_movement_ = time;
            port_.show(ChannelState::stop);
            unacked_.end(host_.state().orphaned);
            show_state(time);
        }
        // These waits have their own limits, so the supervisor must not force the stop.
        page_.progress.add();
        if (left_ == never && !waits_for_receivers(time)) {
            if (!unacked_.all_heard_end() || unacked_.ends_heard() < expected_receivers()) {
                log_warning("a receiver has not heard that the run has ended, and may wait to be stopped");
            }
            left_ = time;
            unacked_.endpoint().leave();
            show_unwritten(time);
        }
        return left_ != never && (unacked_.endpoint().has_left() || time - left_ > 1s);
    }

    bool waits_for_receivers(Instant time) {
        if (stopped_ == never && host_.state().stopping) {
            stopped_ = time;
        }
        const bool all_released = unacked_.release_receivers();
        const Duration waited = time - last_movement_;
        if (totals_.held != 0) {
            if (time - ended_ > 1s && !std::exchange(told_of_wait_, true)) {
                log_info("waiting for the receivers to write {} frames", count_text(totals_.held));
            }
            return stopped_ == never || time - std::max(last_movement_, stopped_) < process_.drain;
        }
        if (totals_.awaited != 0) {
            return true;
        }
        if (!unacked_.all_heard_end() || !all_released) {
            return waited < (lossy_ ? absent_patience : present_patience);
        }
        return unacked_.ends_heard() < expected_receivers() &&
               (totals_.misses_receiver || time - ended_ < absent_patience);
    }

    void take_assessment(const RunAssessment& assessment) override { unacked_.pass_on(assessment); }

    std::size_t expected_receivers() const {
        const transport::SocketConfig& config = port_.config();
        const bool one_is_enough = !config.keys["send_to"].is_null() || fails_over(config);
        return one_is_enough ? 1 : config.addresses.size();
    }

    void show_state(Instant time) {
        port_.counters().queue_depth.set(unacked_.open());
        if (blocked_since_ != never) {
            port_.counters().blocked.add(static_cast<std::uint64_t>((time - blocked_since_).count()));
        }
        blocked_since_ = ready() ? never : time;

        alone_since_ = unacked_.has_receiver() || ended_ != never ? never : std::min(alone_since_, time);
        const bool troubled = alone_since_ != never && time - alone_since_ >= receiver_patience;
        if (troubled != std::exchange(troubled_, troubled)) {
            page_.trouble.set(troubled ? fmt::format("no receiver on {} ({})", port_.config().name(),
                                                     port_.counters().address.get())
                                       : "");
        }
    }

    Instant deadline() override {
        const Instant time = now();
        if (host_.state().senders != transport::LinkState{}) {
            unacked_.hurry();
        }
        const Instant own = unacked_.awaits_memory() ? time + 1ms : ended_ != never ? time + 20ms : never;
        return std::min(own, port_.prepare_to_sleep(time));
    }

    runtime::SinkHost& host_;
    const runtime::ProcessContext& process_;
    runtime::CounterPage& page_;
    SessionPort port_;
    /// A lossy link asks for no marks, and waits for none.
    bool lossy_;
    ReceiverMarks receivers_;
    UnackedBatches unacked_;
    Waiter::Watch watch_;
    Counter& awaiting_write_;
    Counter& unwritten_;
    Counter& failed_receivers_;
    ReceiverMarks::Totals totals_;
    Instant last_movement_{};
    Instant stopped_ = never;
    bool told_of_wait_ = false;
    Instant blocked_since_ = never;
    Instant alone_since_ = never;
    bool troubled_ = false;
    Instant ended_ = never;
    Instant left_ = never;
};

void check_uplink(const Value& options, std::span<const runtime::Upstream> upstream) {
    const transport::ChannelsConfig channels = transport::GatewaySocket::read(options["socket"]);
    const transport::SocketConfig& socket = channels.sockets.front();
    const Value& field = socket.keys["route_by"];
    if (field.is_null()) {
        return;
    }
    if (std::ranges::any_of(socket.addresses, &transport::ChannelAddress::binds) || fails_over(socket)) {
        field.fail("'route_by' needs an endpoint for each receiver: none may bind, or be a 'failover'");
    }
    for (const transport::ChannelAddress& address : socket.addresses) {
        if (std::ranges::count(socket.addresses, address.text(), &transport::ChannelAddress::text) > 1) {
            field.fail(fmt::format("'route_by' needs each receiver once, but {} is in the list twice",
                                   address.text()));
        }
    }
    for (const runtime::Upstream& kind : upstream) {
        if (kind.packed) {
            field.fail("'route_by' cannot read compressed frames: compress on the receiving node");
        }
        routing_field(kind.format, field);
    }
}

}  // namespace

const runtime::DeviceType& uplink_type() {
    static const runtime::DeviceType type{
        .name = "uplink",
        .summary = "Sends frames to other nodes, which acknowledge them.",
        .kind = runtime::DeviceKind::sink,
        .check = check_uplink,
        .make_sink = runtime::make_sink<Uplink>,
        .takes_packed = true,
        .assessments = runtime::DeviceType::Assessments::until_inputs_end,
    };
    return type;
}

}  // namespace weir::devices
