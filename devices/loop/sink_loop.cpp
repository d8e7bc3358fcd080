#include "devices/loop/sink_loop.h"

namespace weir {

SinkLoop::SinkLoop(Launch& launch)
    : ConsumerLoop(launch), context_(context()), sink_(launch.type.make_sink(context_, *this)) {}

bool SinkLoop::must_hurry() const {
    return upstream() != LinkState{};
}

bool SinkLoop::work(Instant time) {
    const bool took = take_burst();
    hurried_ = must_hurry();
    // While more is there to take, a larger write serves the senders better than an earlier one.
    const bool polled = sink_->poll(time, hurried_ && !(ready() && inputs_.has_handle()));
    inputs_.flush();
    return took || polled;
}

void SinkLoop::take(const Inputs::Delivery& delivery) {
    sink_->take(delivery.received.batch(), delivery.receipt);
}

bool SinkLoop::finished(Instant /*time*/) {
    return inputs_over() && sink_->finish();
}

Instant SinkLoop::prepare_to_sleep(Instant time) {
    const Instant links = ConsumerLoop::prepare_to_sleep(time);
    return must_hurry() && !hurried_ ? time : std::min(links, sink_->deadline());
}

void SinkLoop::complete(Receipt receipt) {
    inputs_.complete(receipt, Fate::delivered);
    page_.progress.add(receipt.count);
}

void SinkLoop::file_closed(const std::string& path) {
    tell({.kind = Control::Kind::file_closed, .text = path});
}

}  // namespace weir
