#include "format/net/udp_decoder.h"

#include <algorithm>
#include <utility>

#include "format/net/partial_datagram.h"

namespace weir::format {
namespace {

using State = PartialDatagram::State;

/// How many whole datagrams are remembered after the caller has taken them.
constexpr std::size_t remembered = 16;
constexpr std::size_t stored = UdpDecoder::capacity + remembered + 1;

Duration between(WallTime earlier, WallTime later) {
    return Duration(static_cast<std::int64_t>(later - earlier));
}

// RFC 768.
std::optional<UdpDatagram> read_udp(const IpPacket& ip, WallTime arrival) {
    constexpr std::size_t header = 8;
    if (ip.is_fragment() || ip.protocol != udp_protocol || ip.data.size() < header) {
        return {};
    }
    const std::size_t stated = load_big16(&ip.data[4]);
    // A jumbogram states 0 (RFC 2675).
    const std::size_t length = stated == 0 ? ip.length : stated;
    if (length < header) {
        return {};
    }
    return UdpDatagram{.payload = ip.data.subspan(header, std::min(length, ip.data.size()) - header),
                       .arrival = arrival,
                       .port = load_big16(&ip.data[2]),
                       .cut = length > ip.data.size(),
                       .sender = ip.key.version == 4 ? IpAddress::v4(ip.key.addresses.data())
                                                     : IpAddress::v6(ip.key.addresses.data())};
}

}  // namespace

UdpDecoder::UdpDecoder() : storage_(new PartialDatagram[stored]) {
    for (std::size_t index = stored; index-- > 0;) {
        free_.push_back(&storage_[index]);
    }
    waiting_.reserve(stored);
    whole_.reserve(stored);
}

UdpDecoder::~UdpDecoder() = default;

UdpDecoder::Entry UdpDecoder::remove(std::size_t index) {
    const Entry entry = waiting_[index];
    waiting_.erase(waiting_.begin() + static_cast<std::ptrdiff_t>(index));
    doubtful_ -= entry.datagram->state() == State::doubtful ? 1 : 0;
    return entry;
}

/// Puts the entry into the list that its state calls for.
void UdpDecoder::file(const Entry& entry) {
    if (entry.datagram->state() == State::whole) {
        whole_.push_back(entry);
    } else if (entry.datagram->empty()) {
        free_.push_back(entry.datagram);
    } else {
        waiting_.push_back(entry);
        doubtful_ += entry.datagram->state() == State::doubtful ? 1 : 0;
    }
}

void UdpDecoder::settle(std::size_t index) {
    const Entry entry = remove(index);
    entry.datagram->settle();
    file(entry);
}

void UdpDecoder::expire(WallTime time) {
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

void UdpDecoder::finish() {
    while (!waiting_.empty()) {
        settle(0);
    }
}

void UdpDecoder::settle_others(const IpPacket& packet) {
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
UdpDecoder::Entry UdpDecoder::take_entry(const FragmentKey& key, WallTime arrival) {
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

void UdpDecoder::add_fragment(const IpPacket& fragment, WallTime arrival) {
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

std::optional<UdpDatagram> UdpDecoder::decode(LinkLayer link, ByteView packet, WallTime arrival) {
    if (!waiting_.empty()) {
        ++packets_;
        expire(arrival);
    }
    const std::optional<IpPacket> ip = parse_ip(link, packet);
    if (ip && (ip->protocol == udp_protocol || (ip->key.version == 6 && is_extension_header(ip->protocol)))) {
        // Even an unfragmented packet shows that its sender has finished the datagram before it.
        if (doubtful_ != 0) {
            settle_others(*ip);
        }
        if (ip->is_fragment()) {
            add_fragment(*ip, arrival);
        }
        if (!has_joined()) {
            return read_udp(*ip, arrival);
        }
        unfragmented_ = read_udp(*ip, arrival);
    }
    return next();
}

std::optional<UdpDatagram> UdpDecoder::next() {
    while (has_joined()) {
        const Entry& entry = whole_[given_++];
        if (IpPacket joined = entry.datagram->packet(); skip_extension_headers(joined)) {
            if (std::optional<UdpDatagram> datagram = read_udp(joined, entry.last_arrival)) {
                return datagram;
            }
        }
    }
    return std::exchange(unfragmented_, std::nullopt);
}

}  // namespace weir::format
