#include "readout/net/reassembler.h"

#include <algorithm>

namespace weir {
namespace {

constexpr std::size_t longest = 65535;
/// Fragments start at multiples of this.
constexpr std::size_t block = 8;

std::size_t blocks(std::size_t bytes) {
    return (bytes + block - 1) / block;
}

}  // namespace

struct Reassembler::Partial {
    enum class Fit { fresh, copy, clash };

    struct State {
        FragmentKey key;
        std::uint64_t last_packet = 0;
        WallTime last_arrival = 0;
        std::size_t received = 0;
        /// The furthest byte so far, which is the length once `has_last`.
        std::size_t reach = 0;
        bool has_last = false;
        /// Where the first fragment that was not captured in full breaks off.
        std::size_t intact = longest;
        std::uint8_t protocol = 0;
    };

    void open(const FragmentKey& key) {
        state.emplace(State{.key = key});
        filled.fill(0);
    }

    Fit fit(const IpPacket& fragment) const {
        const std::size_t end = fragment.offset + fragment.length;
        if ((state->has_last && end > state->reach) || (!fragment.more && end < state->reach)) {
            return Fit::clash;
        }
        const std::uint8_t* marks = &filled[fragment.offset / block];
        if (std::memchr(marks, 1, blocks(fragment.length)) == nullptr) {
            return Fit::fresh;
        }
        const std::size_t known = state->intact - std::min(state->intact, fragment.offset);
        const bool same = std::memchr(marks, 0, blocks(fragment.length)) == nullptr &&
                          std::memcmp(&data[fragment.offset], fragment.data.data(),
                                      std::min(known, fragment.data.size())) == 0;
        return same ? Fit::copy : Fit::clash;
    }

    void insert(const IpPacket& fragment) {
        std::memcpy(&data[fragment.offset], fragment.data.data(), fragment.data.size());
        std::memset(&filled[fragment.offset / block], 1, blocks(fragment.length));
        state->received += fragment.length;
        state->reach = std::max(state->reach, fragment.offset + fragment.length);
        state->has_last = state->has_last || !fragment.more;
        if (fragment.data.size() < fragment.length) {
            state->intact = std::min(state->intact, fragment.offset + fragment.data.size());
        }
        if (fragment.offset == 0) {
            state->protocol = fragment.protocol;
        }
    }

    std::optional<State> state;
    // Left as they come, so that the pages of a Partial that is never used are never touched.
    std::array<std::uint8_t, (longest + 1) / block> filled;
    std::array<std::byte, longest + 1> data;
};

Reassembler::Reassembler() : storage_(new Partial[capacity]) {
    for (std::size_t index = 0; index < capacity; ++index) {
        order_[index] = &storage_[index];
    }
}

Reassembler::~Reassembler() = default;

void Reassembler::expire(WallTime arrival) {
    ++packets_;
    while (waiting_ != 0) {
        const Partial::State& oldest = *order_[0]->state;
        if (packets_ - oldest.last_packet <= patience &&
            Duration(static_cast<std::int64_t>(arrival - oldest.last_arrival)) <= timeout) {
            break;
        }
        close(0);
        ++abandoned_;
    }
}

void Reassembler::close(std::size_t index) {
    std::rotate(order_.begin() + index, order_.begin() + index + 1, order_.begin() + waiting_);
    --waiting_;
}

Reassembler::Partial& Reassembler::make_newest(const FragmentKey& key) {
    for (std::size_t index = waiting_; index-- > 0;) {
        if (order_[index]->state->key == key) {
            close(index);
            return *order_[waiting_++];
        }
    }
    if (waiting_ == capacity) {
        close(0);
        ++abandoned_;
    }
    order_[waiting_]->open(key);
    return *order_[waiting_++];
}

std::optional<IpPacket> Reassembler::add(const IpPacket& fragment, WallTime arrival) {
    if (fragment.length == 0 || fragment.offset + fragment.length > longest ||
        (fragment.more && fragment.length % block != 0)) {
        return {};
    }
    Partial& partial = make_newest(fragment.key);
    const Partial::Fit fit = partial.fit(fragment);
    if (fit == Partial::Fit::clash) {
        // Many boards give every datagram the same id, so this is most likely the next one.
        partial.open(fragment.key);
        ++abandoned_;
    }
    if (fit != Partial::Fit::copy) {
        partial.insert(fragment);
    }
    Partial::State& state = *partial.state;
    state.last_packet = packets_;
    state.last_arrival = arrival;
    if (!state.has_last || state.received != state.reach) {
        return {};
    }
    close(waiting_ - 1);
    return IpPacket{.data = ByteView(partial.data).first(std::min(state.reach, state.intact)),
                    .length = state.reach,
                    .protocol = state.protocol};
}

}  // namespace weir
