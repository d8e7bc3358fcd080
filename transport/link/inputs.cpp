#include "transport/link/inputs.h"

#include <algorithm>

#include "core/error.h"

namespace weir::transport {
namespace {

/// Handles from one sender before the next has its turn.
constexpr unsigned turn_length = 8;
constexpr unsigned position_bits = 16;

/// When a readout writes its notes depends on timing, so they take no part in a merge by time.
bool is_unordered(const Handle& handle) {
    return handle.kind == HandleKind::note && handle.bytes != 0;
}

}  // namespace

Inputs::Inputs(const LinkContext& links, std::function<void(const Origin&)> on_retire)
    : links_(links),
      on_retire_(std::move(on_retire)),
      inputs_(static_cast<std::size_t>(std::ranges::count(links.topology.edges, links.self, &Edge::to))) {
    auto input = inputs_.begin();
    for (std::size_t index = 0; index < links.topology.edges.size(); ++index) {
        const Edge& edge = links.topology.edges[index];
        if (edge.to == links.self) {
            input->edge = static_cast<EdgeIndex>(index);
            input->counters = &links.in_sockets[edge.in_index];
            ++input;
        }
    }
}

Inputs::Input& Inputs::input_of(EdgeIndex edge) {
    const auto found = std::ranges::find(inputs_, edge, &Input::edge);
    if (found == inputs_.end()) {
        throw Error("edge " + std::to_string(edge) + " does not lead to this device");
    }
    return *found;
}

Inputs::Input* Inputs::input_of(const Receipt& receipt) {
    Input& input = inputs_[receipt.link % (1U << position_bits)];
    return input.id == receipt.link ? &input : nullptr;
}

void Inputs::connect(EdgeIndex edge, Fd socket, ConnectionId connection) {
    Input& input = input_of(edge);
    drop(input);
    input.link.emplace(std::move(socket), on_retire_);
    input.id =
        std::uint64_t{connection} << position_bits | static_cast<std::uint64_t>(&input - inputs_.data());
    input.socket_watch = links_.waiter.watch(input.link->socket_fd(), [this, &input] { read_socket(input); });
    read_socket(input);
}

void Inputs::end(EdgeIndex edge) {
    Input& input = input_of(edge);
    drop(input);
    input.ended = true;
}

void Inputs::read_socket(Input& input) {
    input.link->read_socket();
    if (input.link->closed()) {
        drop(input);
    } else if (input.link->connected() && !input.live()) {
        input.bell_watch = links_.waiter.watch(input.link->bell_fd(), [&input] { input.link->clear_bell(); });
    }
}

void Inputs::drop(Input& input) {
    if (!input.link) {
        return;
    }
    if (!input.link->fault().empty()) {
        links_.on_fault(static_cast<ConnectionId>(input.id >> position_bits), input.link->fault());
    }
    // The devices upstream of the dead sender will resend all of this, so its tickets need no completion.
    input.id = 0;
    input.open = 0;
    input.socket_watch.reset();
    input.bell_watch.reset();
    input.link->retire_all();
    input.link.reset();
}

bool Inputs::receive_from(Input& input, Delivery& delivery) {
    if (!input.link->receive(delivery.received)) {
        if (input.link->closed()) {
            drop(input);
        }
        return false;
    }
    const Handle& handle = delivery.received.handle;
    ++input.open;
    if (handle.count != 0) {
        input.counters->messages.add();
        input.counters->frames.add(handle.count);
        input.counters->bytes.add(handle.bytes);
    }
    delivery.receipt = {input.id, delivery.received.ticket, handle.count, delivery.received.stamp};
    delivery.edge = input.edge;
    return true;
}

std::pair<std::size_t, Instant> Inputs::next_in_time() const {
    std::pair<std::size_t, Instant> next{0, never};
    bool known = true;
    // Break ties round-robin. Otherwise a sender that feeds two inputs could wait for credit on one, while
    // this device waits for data on the other.
    for (std::size_t step = 0; step < inputs_.size(); ++step) {
        const std::size_t at = (turn_ + step) % inputs_.size();
        const Input& input = inputs_[at];
        // Read the state before the ring, because a sender sets `draining` only after its last handle.
        const bool over = input.live() ? input.link->state().draining : input.ended;
        if (!input.live() || !input.link->has_handle()) {
            // Its next handle is no earlier than its last.
            if (!over && input.time < next.second) {
                next = {at, input.time};
                known = false;
            }
            continue;
        }
        const Handle handle = input.link->peek();
        if (is_unordered(handle)) {
            return {at, Instant{}};
        }
        const Instant time =
            std::max(input.time, Instant(Duration(std::min<WallTime>(handle.arrival, INT64_MAX / 2))));
        if (time < next.second) {
            next = {at, time};
            known = true;
        }
    }
    return known ? next : std::pair<std::size_t, Instant>(0, never);
}

bool Inputs::receive(Delivery& delivery) {
    if (links_.deterministic) {
        const auto [at, time] = next_in_time();
        if (time == never) {
            return false;
        }
        delivery.time = inputs_[at].time = std::max(inputs_[at].time, time);
        const bool received = receive_from(inputs_[at], delivery);
        if (received && !is_unordered(delivery.received.handle)) {
            turn_ = (at + 1) % inputs_.size();
        }
        return received;
    }
    for (std::size_t tries = 0; tries <= inputs_.size(); ++tries) {
        if (inputs_[turn_].is_read() && taken_in_turn_ < turn_length &&
            receive_from(inputs_[turn_], delivery)) {
            ++taken_in_turn_;
            return true;
        }
        turn_ = turn_ + 1 < inputs_.size() ? turn_ + 1 : 0;
        taken_in_turn_ = 0;
    }
    return false;
}

void Inputs::complete(const Receipt& receipt, std::span<const Outcome> outcomes) {
    if (Input* input = input_of(receipt)) {
        --input->open;
        input->link->complete(receipt.ticket, receipt.stamp, outcomes);
    }
}

void Inputs::complete(const Receipt& receipt, Fate fate, std::uint32_t hits) {
    if (const Input* input = input_of(receipt)) {
        const std::array outcomes{Outcome{receipt.count, input->edge, fate},
                                  Outcome{hits, input->edge, Fate::hits_kept}};
        complete(receipt, std::span(outcomes).first(hits != 0 ? 2 : 1));
    }
}

void Inputs::complete_with_drops(const Receipt& receipt, std::uint32_t queue_full,
                                 std::uint32_t no_subscriber, std::uint32_t hits) {
    if (const Input* input = input_of(receipt)) {
        complete(receipt,
                 std::array{Outcome{receipt.count - queue_full - no_subscriber, input->edge, Fate::delivered},
                            Outcome{queue_full, input->edge, Fate::queue_full},
                            Outcome{no_subscriber, input->edge, Fate::no_subscriber},
                            Outcome{hits, input->edge, Fate::hits_kept}});
    }
}

void Inputs::give_back(const Receipt& receipt, std::uint32_t delivered, std::uint32_t hits) {
    if (const Input* input = input_of(receipt)) {
        complete(receipt, std::array{Outcome{delivered, input->edge, Fate::delivered},
                                     Outcome{hits, input->edge, Fate::hits_kept},
                                     Outcome{receipt.count - delivered, input->edge, Fate::returned}});
    }
}

void Inputs::flush() {
    for (Input& input : inputs_) {
        if (input.live()) {
            input.link->flush();
        }
    }
}

LinkState Inputs::state() const {
    LinkState all{.draining = true, .stalled = true};
    for (const Input& input : inputs_) {
        const LinkState state =
            input.live() ? input.link->state() : LinkState{.draining = input.ended, .stalled = true};
        const bool all_taken = !(input.live() && input.link->has_handle());
        all.draining &= state.draining && all_taken;
        all.starved |= state.starved;
        all.stalled &= input.is_held || ((state.stalled || state.draining) && all_taken);
    }
    all.stalled &= !all.draining;
    return all;
}

bool Inputs::all_ended() const {
    return std::ranges::all_of(inputs_, &Input::ended);
}

bool Inputs::any_connected() const {
    return std::ranges::any_of(inputs_, [](const Input& input) { return input.link.has_value(); });
}

bool Inputs::has_backlog() const {
    return std::ranges::any_of(inputs_,
                               [](const Input& input) { return input.live() && input.link->has_backlog(); });
}

bool Inputs::has_handle() const {
    if (links_.deterministic) {
        return next_time() != never;
    }
    return std::ranges::any_of(
        inputs_, [](const Input& input) { return input.is_read() && input.link->has_handle(); });
}

void Inputs::prepare_to_sleep() {
    for (Input& input : inputs_) {
        if (input.live()) {
            input.link->prepare_to_sleep();
        }
    }
}

void Inputs::wake_up() {
    for (Input& input : inputs_) {
        if (input.live()) {
            input.link->wake_up();
        }
    }
}

void Inputs::update_gauges() {
    std::array<std::uint32_t, max_sockets> peers{};
    std::array<std::uint64_t, max_sockets> depths{};
    for (const Input& input : inputs_) {
        const std::size_t socket = links_.topology.edges[input.edge].in_index;
        peers[socket] += input.live() ? 1 : 0;
        depths[socket] += input.open;
    }
    for (const Input& input : inputs_) {
        const std::size_t socket = links_.topology.edges[input.edge].in_index;
        input.counters->peers.set(peers[socket]);
        input.counters->queue_depth.set(depths[socket]);
    }
}

}  // namespace weir::transport
