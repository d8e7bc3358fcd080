#include "runtime/consumer_loop.h"

namespace weir::runtime {
namespace {

// A burst ends at either bound, so that its completions are not held back for long.
constexpr unsigned burst_handles = 64;
constexpr ByteCount burst_bytes = 2 * mib;

}  // namespace

ConsumerLoop::ConsumerLoop(ProcessContext& process)
    : DeviceLoop(process), inputs_(links_, [this](const transport::Origin& origin) { retire(origin); }) {}

bool ConsumerLoop::take_burst() {
    transport::Inputs::Delivery delivery;
    unsigned handles = 0;
    for (ByteCount bytes = 0;
         handles < burst_handles && bytes < burst_bytes && ready() && inputs_.receive(delivery); ++handles) {
        bytes += delivery.received.handle.bytes;
        take(delivery);
        page_.heartbeat.add();
    }
    return handles != 0;
}

void ConsumerLoop::announce(Instant /*time*/) {
    upstream_ = inputs_.state();
    page_.draining.set(upstream_.draining ? 1 : 0);
    inputs_.update_gauges();
}

Instant ConsumerLoop::prepare_to_sleep(Instant time) {
    // Marked asleep even when it can take no handle, since a change of the senders' state must wake it.
    inputs_.prepare_to_sleep();
    if ((ready() && inputs_.has_handle()) || inputs_.state() != upstream_ ||
        (outputs() != nullptr && !outputs()->prepare_to_sleep())) {
        return time;
    }
    return inputs_.has_backlog() ? time + 1ms : never;
}

void ConsumerLoop::wake_up() {
    inputs_.wake_up();
    if (outputs() != nullptr) {
        outputs()->wake_up();
    }
}

void ConsumerLoop::connect(EdgeIndex edge, Fd socket, transport::ConnectionId connection) {
    if (process_.topology.edges.at(edge).from == process_.self) {
        outputs()->connect(edge, std::move(socket), connection);
    } else {
        inputs_.connect(edge, std::move(socket), connection);
    }
}

void ConsumerLoop::end(EdgeIndex edge) {
    if (process_.topology.edges.at(edge).from == process_.self) {
        outputs()->give_up(edge);
    } else {
        inputs_.end(edge);
    }
}

}  // namespace weir::runtime
