#include "format/net/partial_datagram.h"

#include <algorithm>
#include <cstring>

namespace weir::format {
namespace {

// RFC 768.
constexpr std::size_t udp_header = 8;
constexpr std::size_t udp_length_at = 4;
constexpr std::size_t udp_checksum_at = 6;

/// The UDP header and what follows it, or no bytes if the packet does not start with a whole one.
ByteView udp_of(IpPacket packet) {
    packet.more = false;
    const bool found = skip_extension_headers(packet) && !packet.is_fragment() &&
                       packet.protocol == udp_protocol && packet.data.size() >= udp_header;
    return found ? packet.data : ByteView();
}

bool states_checksum(ByteView udp) {
    return !udp.empty() && load_big16(&udp[udp_checksum_at]) != 0;
}

/// The sum of RFC 1071, in the host's byte order and not yet folded.
std::uint64_t word_sum(ByteView bytes) {
    std::uint64_t sum = 0;
    std::size_t at = 0;
    for (; at + 4 <= bytes.size(); at += 4) {
        sum += load<std::uint32_t>(&bytes[at]);
    }
    std::array<std::byte, 4> rest{};
    std::ranges::copy(bytes.subspan(at), rest.begin());
    return sum + load<std::uint32_t>(rest.data());
}

/// The IPv4 and IPv6 pseudo headers have the same sum, apart from their addresses.
bool checksum_is_right(const FragmentKey& key, ByteView udp) {
    const std::array protocol{std::byte{0}, std::byte{udp_protocol}};
    const std::uint64_t sum = word_sum(key.addresses) + word_sum(protocol) +
                              word_sum(udp.subspan(udp_length_at, 2)) + word_sum(udp);
    return sum % 0xffff == 0;
}

}  // namespace

bool PartialDatagram::Fragment::clashes_with(const IpPacket& other) const {
    const std::size_t other_end = other.offset + other.length;
    return (offset < other_end && other.offset < end) || (!more && other_end > end) ||
           (!other.more && end > other_end);
}

void PartialDatagram::open(const FragmentKey& key, std::uint64_t& lost) {
    lost_ = &lost;
    key_ = key;
    state_ = State::open;
    has_checksum_ = false;
    count_ = 0;
    discarded_.reset();
}

const PartialDatagram::Fragment* PartialDatagram::find_copy(const IpPacket& fragment) const {
    for (const Fragment& known : fragments()) {
        if (known.offset == fragment.offset) {
            const std::size_t both = std::min<std::size_t>(known.captured, fragment.data.size());
            const bool same = known.end == fragment.offset + fragment.length && known.more == fragment.more &&
                              std::memcmp(&data_[known.offset], fragment.data.data(), both) == 0;
            return same ? &known : nullptr;
        }
    }
    return nullptr;
}

/// Whether most fragments came from the last to the first. Two fragments cannot show that.
bool PartialDatagram::came_backwards() const {
    int rising = 0;
    for (std::size_t at = 1; at < count_; ++at) {
        const Fragment& before = fragments_[at - 1];
        const Fragment& known = fragments_[at];
        if (before.end == known.offset) {
            ++rising;
        } else if (known.end == before.offset && (before.more || known.offset != 0)) {
            --rising;
        }
    }
    return rising < 0;
}

/// How many fragments came before the one that the board sends first. 0 while that is missing.
std::size_t PartialDatagram::early() const {
    const std::span<const Fragment> all = fragments();
    const auto first = is_backwards() ? std::ranges::find(all, false, &Fragment::more)
                                      : std::ranges::find(all, 0, &Fragment::offset);
    return first == all.end() ? 0 : static_cast<std::size_t>(first - all.begin());
}

/// Whether a board that has just sent the latest fragment would send this one next.
bool PartialDatagram::continues(const IpPacket& fragment) const {
    if (is_backwards()) {
        return fragments().back().offset == fragment.offset + fragment.length;
    }
    return count_ != 0 && fragments().back().more && fragments().back().end == fragment.offset;
}

bool PartialDatagram::clashes_only_with_repeats(const IpPacket& fragment) const {
    return std::ranges::all_of(
        fragments(), [&](const Fragment& known) { return known.repeat || !known.clashes_with(fragment); });
}

bool PartialDatagram::is_concerned(const IpPacket& fragment) const {
    const Fragment* copy = find_copy(fragment);
    return copy == &fragments().back() || continues(fragment) ||
           (copy == nullptr && (is_backwards() ? fragment.more : fragment.offset != 0) &&
            clashes_only_with_repeats(fragment));
}

/// Removes the chosen fragments without counting a loss.
template <class Choice>
void PartialDatagram::forget(Choice chosen) {
    Fragment* const all = fragments_.data();
    count_ = static_cast<std::size_t>(std::remove_if(all, all + count_, chosen) - all);
}

/// Discards what the fragment contradicts. Returns false if the fragment itself is to be discarded.
bool PartialDatagram::make_room(const IpPacket& fragment, bool repeat) {
    std::size_t clashing = count_;
    while (clashing != 0 && !fragments_[clashing - 1].clashes_with(fragment)) {
        --clashing;
    }
    if (clashing == 0 || repeat) {
        return clashing == 0;
    }
    if (clashes_only_with_repeats(fragment)) {
        forget([&](const Fragment& known) { return known.clashes_with(fragment); });
    } else if (!has_checksum_ && continues(fragment) && clashing <= early()) {
        discard(early());
    } else {
        // Later fragments may belong to the new datagram, but only a checksum could prove it.
        discard(has_checksum_ ? clashing : count_);
    }
    return true;
}

void PartialDatagram::discard(std::size_t oldest) {
    for (const Fragment& gone : fragments().first(oldest)) {
        if (gone.repeat) {
            continue;
        }
        // A datagram may go piece by piece. Count another loss only when a block is discarded again.
        if (discarded_.none() || discarded_[gone.offset / block]) {
            discarded_.reset();
            ++*lost_;
        }
        for (std::size_t at = gone.offset; at < gone.end; at += block) {
            discarded_.set(at / block);
        }
    }
    std::shift_left(fragments_.begin(), fragments_.begin() + count_, static_cast<std::ptrdiff_t>(oldest));
    count_ -= oldest;
}

void PartialDatagram::add(const IpPacket& fragment, const PartialDatagram* previous) {
    if (fragment.offset == 0) {
        has_checksum_ = states_checksum(udp_of(fragment));
    }
    follows_backwards_ = previous != nullptr && !previous->has_checksum_ && previous->came_backwards();
    if (const Fragment* copy = find_copy(fragment)) {
        // The duplicate may belong to the next datagram, so treat it as the latest arrival.
        Fragment* const place = fragments_.data() + (copy - fragments_.data());
        std::rotate(place, place + 1, fragments_.data() + count_);
    } else {
        const bool same = previous != nullptr && previous->find_copy(fragment) != nullptr;
        const bool repeat = same && std::ranges::none_of(previous->fragments(), &Fragment::same);
        if (!make_room(fragment, repeat)) {
            return;
        }
        std::ranges::copy(fragment.data, data_.begin() + fragment.offset);
        fragments_[count_++] = {.offset = static_cast<std::uint16_t>(fragment.offset),
                                .end = static_cast<std::uint16_t>(fragment.offset + fragment.length),
                                .captured = static_cast<std::uint16_t>(fragment.data.size()),
                                .more = fragment.more,
                                .same = same,
                                .repeat = repeat};
        protocol_ = fragment.offset == 0 ? fragment.protocol : protocol_;
    }
    judge();
}

IpPacket PartialDatagram::packet() const {
    std::size_t length = 0;
    std::size_t intact = longest;
    for (const Fragment& known : fragments()) {
        length = std::max<std::size_t>(length, known.end);
        if (const std::size_t cut = std::size_t{known.offset} + known.captured; cut < known.end) {
            intact = std::min(intact, cut);
        }
    }
    return {.data = ByteView(data_).first(std::min(length, intact)),
            .length = length,
            .protocol = protocol_,
            .key = key_};
}

PartialDatagram::Check PartialDatagram::check() const {
    const IpPacket whole = packet();
    const ByteView udp = udp_of(whole);
    if (udp.empty()) {
        return Check::unknown;
    }
    const std::size_t uncaptured = whole.length - whole.data.size();
    if (load_big16(&udp[udp_length_at]) != udp.size() + uncaptured) {
        return Check::wrong;
    }
    if (!states_checksum(udp) || uncaptured != 0) {
        return Check::unknown;
    }
    return checksum_is_right(key_, udp) ? Check::right : Check::wrong;
}

void PartialDatagram::judge() {
    std::size_t received = 0;
    std::size_t length = 0;
    std::size_t repeats = 0;
    bool later_repeat = false;
    for (const Fragment& known : fragments()) {
        received += known.end - known.offset;
        length = known.more ? length : known.end;
        repeats += known.repeat ? 1 : 0;
        later_repeat |= known.repeat && known.offset != 0;
    }
    state_ = State::open;
    if (length == 0 || received != length) {
        return;
    }
    const Check found = check();
    if (found == Check::wrong && repeats != 0) {
        forget([](const Fragment& known) { return known.repeat; });
    } else if (found == Check::wrong) {
        // Leftovers are the oldest fragments. The others get another chance with the fragments that follow.
        discard(has_checksum_ ? 1 : std::max<std::size_t>(early(), 1));
    } else {
        const bool doubt = early() != 0 || (later_repeat && repeats != count_);
        state_ = found == Check::unknown && doubt ? State::doubtful : State::whole;
    }
}

void PartialDatagram::settle() {
    const bool starts_with_repeat = std::ranges::any_of(fragments().first(early()), &Fragment::repeat) &&
                                    !std::ranges::all_of(fragments(), &Fragment::repeat);
    if (state_ == State::doubtful && !starts_with_repeat) {
        state_ = State::whole;
    } else {
        state_ = State::open;
        discard(count_);
    }
}

}  // namespace weir::format
