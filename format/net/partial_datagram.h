#pragma once

#include <bitset>
#include <span>

#include "format/net/ip_packet.h"

namespace weir::format {

/// The fragments that have come under one FragmentKey, and the decision whether they are one datagram.
///
/// Many FPGA stacks give every datagram the same IP id, so what is left of one datagram can fill the holes of
/// the next. A UDP checksum exposes that. Without one, the order must tell: a board sends its fragments
/// in order, so a fragment that came before its first may be a leftover. The datagram is then `doubtful`
/// until the next fragment shows whether the board is still sending it.
class PartialDatagram {
public:
    static constexpr std::size_t longest = 65535;
    /// Fragments start at multiples of this.
    static constexpr std::size_t block = 8;

    enum class State : std::uint8_t { open, doubtful, whole };

    /// Makes it empty. Each datagram that it gives up on is added to `lost`, once.
    void open(const FragmentKey& key, std::uint64_t& lost);

    const FragmentKey& key() const { return key_; }
    State state() const { return state_; }
    bool empty() const { return count_ == 0; }

    /// `previous` is the last whole datagram of this key, if that is still known.
    void add(const IpPacket& fragment, const PartialDatagram* previous);

    /// For a doubtful datagram: whether the fragment bears on it, or else is the start of another.
    bool is_concerned(const IpPacket& fragment) const;
    /// No further fragment will come for it. It becomes whole or empty.
    void settle();

    /// Of a whole datagram. The data ends where the first fragment that was not captured in full does.
    IpPacket packet() const;

private:
    struct Fragment {
        std::uint16_t offset;
        std::uint16_t end;
        std::uint16_t captured;
        bool more;
        /// The previous datagram had the same bytes there.
        bool same;
        /// And that datagram differed from its own predecessor, so the network has probably repeated them.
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
    /// The latest first fragment had one.
    bool has_checksum_ = false;
    /// The previous datagram came backwards, and had no checksum to go by.
    bool follows_backwards_ = false;
    std::size_t count_ = 0;
    FragmentKey key_;
    /// The blocks that were discarded of the latest datagram that counted as lost.
    std::bitset<(longest + 1) / block> discarded_;
    // The arrays are left as they come, so that pages which are never used are never touched.
    /// In the order in which they last came. None overlaps another.
    std::array<Fragment, (longest + 1) / block> fragments_;
    std::array<std::byte, longest + 1> data_;
};

}  // namespace weir::format
