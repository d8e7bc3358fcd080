#include "runtime/sink_loop.h"

#include <algorithm>

namespace weir::runtime {
namespace {

/// Long enough for the resent frames, and those that queued up behind them, to arrive.
constexpr Duration catch_up_time = 100ms;
/// The end of the kept memory is for the keys. The rest belongs to the sink.
constexpr ByteCount key_memory_size = 128 * mib;

}  // namespace

SinkLoop::SinkLoop(ProcessContext& process) : ConsumerLoop(process), context_(context()) {
    context_.memory = process.memory.first(kept_memory_size - key_memory_size);
    context_.process = &process;
    attach(process.type.make_sink(context_, *this),
           process.memory.first(kept_memory_size).last(key_memory_size));
}

bool SinkLoop::must_hurry() const {
    // A tap keeps its queue full, so that senders drop frames instead of copying them.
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
    const bool polled = poll_sink(time, hurried_ && !(ready() && inputs_.has_handle()));
    inputs_.flush();
    sync_if_wanted();
    return took || polled;
}

/// A sender on another node asks for this at its end.
void SinkLoop::sync_if_wanted() {
    if (!syncing_ && marks_.sync_wanted() > marks_.own_synced()) {
        syncing_ = marks_.sync_wanted();
    }
    if (syncing_ && sink().sync(*syncing_)) {
        marks_.show_synced(*std::exchange(syncing_, std::nullopt));
    }
}

void SinkLoop::take(const transport::Inputs::Delivery& delivery) {
    origin_ = delivery.received.origin->get();
    feed(delivery.received.batch(), delivery.receipt);
}

std::shared_ptr<const transport::StreamInfo> SinkLoop::pin_batch() {
    std::shared_ptr<transport::Origin>& pin = pins_[origin_];
    if (!pin) {
        pin = std::make_shared<transport::Origin>(
            transport::Origin{origin_->stream, origin_->branch, origin_->pool});
        for (const Fd& lease : origin_->leases) {
            pin->leases.push_back(Fd::copy_of(lease.get()));
        }
    }
    return {pin, &pin->stream};
}

bool SinkLoop::finished(Instant /*time*/) {
    return inputs_over() && finish_sink();
}

Instant SinkLoop::prepare_to_sleep(Instant time) {
    const Instant links = ConsumerLoop::prepare_to_sleep(time);
    return must_hurry() && !hurried_ ? time : std::min(links, sink_deadline());
}

void SinkLoop::complete(const OpenBatch& batch) {
    if (batch.queue_full + batch.no_subscriber == 0) {
        inputs_.complete(batch.receipt, Fate::delivered);
    } else {
        inputs_.complete_with_drops(batch.receipt, batch.queue_full, batch.no_subscriber);
    }
    page_.progress.add(batch.receipt.count);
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

void SinkLoop::refuse(const transport::Receipt& receipt, std::uint32_t stored) {
    inputs_.give_back(receipt, stored);
    page_.progress.add(stored);
}

void SinkLoop::fail_run(const std::string& cause) {
    tell({.kind = Control::Kind::run_error, .text = cause});
}

void SinkLoop::file_closed(const std::string& path) {
    tell({.kind = Control::Kind::file_closed, .text = path});
}

}  // namespace weir::runtime
