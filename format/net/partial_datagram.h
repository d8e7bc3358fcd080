#pragma once

#include <bitset>
#include <span>

#include "format/net/ip_packet.h"

namespace weir::format {

/// Collects the fragments that share one FragmentKey, and decides whether they form one datagram.
///
/// Many FPGA stacks give every datagram the same IP id, so leftovers of one datagram can fill the holes of
/// the next. A UDP checksum detects that. Without one, only the order can: a board sends its fragments in
/// order, so a fragment that arrived before the first one may be a leftover. The datagram is then `doubtful`
/// until the next fragment shows whether the board is still sending it.
class PartialDatagram {
public:
    static constexpr std::size_t longest = 65535;
    /// Fragments start at multiples of this.
    static constexpr std::size_t block = 8;

    enum class State : std::uint8_t { open, doubtful, whole };

    /// Resets this object for `key`. Each datagram that it later abandons adds one to `lost`.
    void open(const FragmentKey& key, std::uint64_t& lost);

    const FragmentKey& key() const { return key_; }
    State state() const { return state_; }
    bool empty() const { return count_ == 0; }

    /// `previous` is the last whole datagram of this key, if that is still known.
    void add(const IpPacket& fragment, const PartialDatagram* previous);

    /// For a doubtful datagram: whether the fragment relates to it, instead of starting another.
    bool is_concerned(const IpPacket& fragment) const;
    /// Call it when no more fragments will come. The datagram becomes whole or empty.
    void settle();

    /// The datagram must be whole. The data stops at the first byte that was not captured.
    IpPacket packet() const;

private:
    struct Fragment {
        std::uint16_t offset;
        std::uint16_t end;
        std::uint16_t captured;
        bool more;
        /// The previous datagram had the same bytes there.
        bool same;
        /// As `same`, but that datagram differed from its predecessor, so this is probably a duplicate.
        bool repeat;

        bool clashes_with(const IpPacket& other) const;
    };
    enum class Check : std::uint8_t { right, wrong, unknown };

    std::span<const Fragment> fragments() const { return {fragments_.data(), count_}; }
    const Fragment* find_copy(const IpPacket& fragment) const;
    bool came_backwards() const;
    bool is_backwards() const { return follows_backwards_ && came_backwards(); }
    std::size_t early() const;
    bool continues(const IpPacket& fragment) const;
    bool clashes_only_with_repeats(const IpPacket& fragment) const;
    bool make_room(const IpPacket& fragment, bool repeat);
    void discard(std::size_t oldest);
    template <class Choice>
    void forget(Choice chosen);
    Check check() const;
    void judge();

    std::uint64_t* lost_ = nullptr;
    State state_ = State::open;
    std::uint8_t protocol_ = 0;
    /// Whether the latest first fragment had a UDP checksum.
    bool has_checksum_ = false;
    /// The previous datagram arrived in reverse order, and had no checksum.
    bool follows_backwards_ = false;
    std::size_t count_ = 0;
    FragmentKey key_;
    /// The discarded blocks of the latest datagram that was counted as lost.
    std::bitset<(longest + 1) / block> discarded_;
    /// Both arrays are left uninitialised, so that unused pages are never touched. The fragments are in order
    /// of their latest arrival, and do not overlap.
    std::array<Fragment, (longest + 1) / block> fragments_;
    std::array<std::byte, longest + 1> data_;
};

}  // namespace weir::format
