#include "runtime/sink_loop.h"

#include <algorithm>

namespace weir::runtime {
namespace {

/// Long enough for the resent frames, and those that queued up behind them, to arrive.
constexpr Duration catch_up_time = 100ms;

}  // namespace

SinkLoop::SinkLoop(ProcessContext& process)
    : ConsumerLoop(process), context_(context()), sink_(process.type.make_sink(context_, *this)) {}

SinkLoop::SinkLoop(ProcessContext& process,
                   const std::function<std::unique_ptr<Sink>(const DeviceContext&, SinkLoop&)>& make)
    : ConsumerLoop(process), context_(context()), sink_(make(context_, *this)) {}

bool SinkLoop::must_hurry() const {
    // Such a sink starves its senders on purpose, so that they copy little.
    if (process_.type.never_blocks) {
        return upstream().draining || links_.deterministic;
    }
    return upstream() != transport::LinkState{} || catch_up_until_.has_value();
}

void SinkLoop::connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) {
    ConsumerLoop::connect(edge, std::move(socket), connection);
    // After a death the frames have waited once already, so they do not wait again for a larger write.
    if (started() || process_.generation != 0) {
        catch_up_until_ = now() + catch_up_time;
    }
}

bool SinkLoop::work(Instant time) {
    const bool took = take_burst();
    if (catch_up_until_ && time >= *catch_up_until_) {
        catch_up_until_.reset();
    }
    hurried_ = must_hurry();
    // While more is there to take, a larger write serves the senders better than an earlier one.
    const bool polled = sink_->poll(time, hurried_ && !(ready() && inputs_.has_handle()));
    inputs_.flush();
    sync_if_wanted();
    return took || polled;
}

/// A sender on another node asks for this at its end.
void SinkLoop::sync_if_wanted() {
    if (!syncing_ && marks_.sync_wanted() > marks_.own_synced()) {
        syncing_ = marks_.sync_wanted();
    }
    if (syncing_ && sink_->sync()) {
        marks_.show_synced(*std::exchange(syncing_, std::nullopt));
    }
}

void SinkLoop::take(const transport::Inputs::Delivery& delivery) {
    const transport::Batch batch = delivery.received.batch();
    if (batch.is_tick()) {
        complete(delivery.receipt);
    } else {
        sink_->take(batch, delivery.receipt);
    }
}

bool SinkLoop::finished(Instant /*time*/) {
    return inputs_over() && sink_->finish();
}

Instant SinkLoop::prepare_to_sleep(Instant time) {
    const Instant links = ConsumerLoop::prepare_to_sleep(time);
    return must_hurry() && !hurried_ ? time : std::min(links, sink_->deadline());
}

void SinkLoop::complete(transport::Receipt receipt) {
    inputs_.complete(receipt, Fate::delivered);
    page_.progress.add(receipt.count);
}

void SinkLoop::complete_with_drops(transport::Receipt receipt, std::uint32_t queue_full,
                                   std::uint32_t no_subscriber) {
    inputs_.complete_with_drops(receipt, queue_full, no_subscriber);
    page_.progress.add(receipt.count);
}

bool SinkLoop::has_stand_in() const {
    const std::vector<Edge>& edges = process_.topology.edges;
    const auto is_shared_input = [&](const Edge& own) {
        return own.to == process_.self && std::ranges::any_of(edges, [&](const Edge& other) {
                   return other.from == own.from && other.lane == own.lane && other.to != own.to;
               });
    };
    // A lossy edge takes nothing back, and in a deterministic run each frame has its one receiver.
    const auto is_lossy_input = [this](const Edge& edge) { return edge.to == process_.self && edge.lossy(); };
    return !process_.deterministic && std::ranges::none_of(edges, is_lossy_input) &&
           std::ranges::any_of(edges, is_shared_input);
}

void SinkLoop::give_back(transport::Receipt receipt, std::uint32_t stored) {
    inputs_.give_back(receipt, stored);
    page_.progress.add(stored);
}

void SinkLoop::file_closed(const std::string& path) {
    tell({.kind = Control::Kind::file_closed, .text = path});
}

}  // namespace weir::runtime
