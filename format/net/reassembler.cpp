#include "format/net/reassembler.h"

#include <algorithm>

#include "format/net/partial_datagram.h"

namespace weir::format {
namespace {

using State = PartialDatagram::State;

/// How many whole datagrams are remembered after the caller has taken them.
constexpr std::size_t remembered = 16;
constexpr std::size_t stored = Reassembler::capacity + remembered + 1;

Duration between(WallTime earlier, WallTime later) {
    return Duration(static_cast<std::int64_t>(later - earlier));
}

}  // namespace

Reassembler::Reassembler() : storage_(new PartialDatagram[stored]) {
    for (std::size_t index = stored; index-- > 0;) {
        free_.push_back(&storage_[index]);
    }
    waiting_.reserve(stored);
    whole_.reserve(stored);
}

Reassembler::~Reassembler() = default;

Reassembler::Entry Reassembler::remove(std::size_t index) {
    const Entry entry = waiting_[index];
    waiting_.erase(waiting_.begin() + static_cast<std::ptrdiff_t>(index));
    doubtful_ -= entry.datagram->state() == State::doubtful ? 1 : 0;
    return entry;
}

/// Puts the entry into the list that its state calls for.
void Reassembler::file(const Entry& entry) {
    if (entry.datagram->state() == State::whole) {
        whole_.push_back(entry);
    } else if (entry.datagram->empty()) {
        free_.push_back(entry.datagram);
    } else {
        waiting_.push_back(entry);
        doubtful_ += entry.datagram->state() == State::doubtful ? 1 : 0;
    }
}

void Reassembler::settle(std::size_t index) {
    const Entry entry = remove(index);
    entry.datagram->settle();
    file(entry);
}

void Reassembler::expire(WallTime time) {
    while (!waiting_.empty() && (packets_ - waiting_[0].last_packet > patience ||
                                 between(waiting_[0].last_arrival, time) > timeout)) {
        settle(0);
    }
    for (std::size_t index = 0; index < waiting_.size() && doubtful_ != 0;) {
        const Entry& entry = waiting_[index];
        if (entry.datagram->state() == State::doubtful &&
            between(entry.last_arrival, time) > std::max(doubt_time, 4 * entry.pace)) {
            settle(index);
        } else {
            ++index;
        }
    }
}

void Reassembler::finish() {
    while (!waiting_.empty()) {
        settle(0);
    }
}

void Reassembler::settle_others(const IpPacket& packet) {
    for (std::size_t index = 0; index < waiting_.size();) {
        const PartialDatagram& datagram = *waiting_[index].datagram;
        if (datagram.state() == State::doubtful && datagram.key().addresses == packet.key.addresses &&
            !(packet.is_fragment() && datagram.key() == packet.key && datagram.is_concerned(packet))) {
            settle(index);
        } else {
            ++index;
        }
    }
}

/// Takes the key's entry out of `waiting_`, or makes a new one.
Reassembler::Entry Reassembler::take_entry(const FragmentKey& key, WallTime arrival) {
    for (std::size_t index = waiting_.size(); index-- > 0;) {
        if (waiting_[index].datagram->key() == key) {
            return remove(index);
        }
    }
    if (waiting_.size() == capacity) {
        settle(0);
    }
    for (; given_ > remembered; --given_) {
        free_.push_back(whole_.front().datagram);
        whole_.erase(whole_.begin());
    }
    const Entry entry{.datagram = free_.back(), .last_arrival = arrival};
    free_.pop_back();
    entry.datagram->open(key, abandoned_);
    return entry;
}

void Reassembler::add_fragment(const IpPacket& fragment, WallTime arrival) {
    if (fragment.length == 0 || fragment.offset + fragment.length > PartialDatagram::longest ||
        (fragment.more && fragment.length % PartialDatagram::block != 0)) {
        return;
    }
    Entry entry = take_entry(fragment.key, arrival);
    const auto previous = std::find_if(whole_.rbegin(), whole_.rend(), [&](const Entry& whole) {
        return whole.datagram->key() == fragment.key;
    });
    entry.datagram->add(fragment, previous != whole_.rend() ? previous->datagram : nullptr);
    entry.pace = std::clamp<Duration>(between(entry.last_arrival, arrival), 0ns, timeout);
    entry.last_packet = packets_;
    entry.last_arrival = arrival;
    file(entry);
}

std::optional<Reassembler::Joined> Reassembler::next() {
    if (!has_next()) {
        return {};
    }
    const Entry& entry = whole_[given_++];
    return Joined{entry.datagram->packet(), entry.last_arrival};
}

}  // namespace weir::format
