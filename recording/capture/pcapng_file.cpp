// libpcap reads a pcapng file only while all its interfaces have one link type and snap length, and all its
// sections one byte order. Captures on several interfaces and merged files break that, so this reads the
// blocks itself. The layout is that of draft-ietf-opsawg-pcapng.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <vector>

#include "recording/capture/input_file.h"
#include "recording/capture/packet_file.h"

namespace weir::recording {
namespace {

constexpr std::uint32_t section_block = 0x0a0d0d0a;
constexpr std::uint32_t interface_block = 1;
constexpr std::uint32_t old_packet_block = 2;
constexpr std::uint32_t simple_packet_block = 3;
constexpr std::uint32_t enhanced_packet_block = 6;
constexpr std::uint32_t byte_order_magic = 0x1a2b3c4d;

/// The type, and the length before and after the body.
constexpr std::size_t block_frame = 12;
constexpr std::size_t longest_block = 128 * mib;
constexpr std::size_t most_interfaces = 65536;

struct Interface {
    int link_type = 0;
    std::uint32_t snap_length = 0;
    std::uint64_t ticks_per_second = 1'000'000;
    std::uint64_t seconds_offset = 0;

    WallTime time(std::uint64_t ticks) const {
        constexpr std::uint64_t second = 1'000'000'000;
        return seconds_offset * second +
               static_cast<WallTime>(__uint128_t{ticks} * second / ticks_per_second);
    }
};

/// `code` is an exponent: of 2 if its top bit is set, else of 10.
std::uint64_t ticks_per_second(unsigned code) {
    const std::uint64_t base = (code & 0x80U) != 0 ? 2 : 10;
    std::uint64_t ticks = 1;
    for (unsigned left = code & 0x7fU; left > 0 && ticks <= UINT64_MAX / base; --left) {
        ticks *= base;
    }
    return ticks;
}

class PcapngFile final : public PacketFile {
public:
    explicit PcapngFile(std::unique_ptr<InputFile> input) : input_(std::move(input)), buffer_(256 * kib) {}

    std::optional<Packet> next() override {
        while (read_block()) {
            if (type_ == enhanced_packet_block || type_ == old_packet_block) {
                return timed_packet();
            }
            if (type_ == simple_packet_block) {
                return simple_packet();
            }
        }
        return {};
    }

    Position position() const override { return position_; }

    void seek(const Position& position) override {
        jump(position.section);
        while (position_.offset < position.described && read_block()) {
        }
        jump(position.offset);
    }

private:
    template <class T>
    T get(const std::byte* from) const {
        auto bytes = load<std::array<std::byte, sizeof(T)>>(from);
        if (swapped_) {
            std::reverse(bytes.begin(), bytes.end());
        }
        return load<T>(bytes.data());
    }

    void jump(std::uint64_t offset) {
        if (offset >= position_.offset && offset - position_.offset <= unread_.size()) {
            unread_ = unread_.subspan(offset - position_.offset);
        } else {
            input_->seek(offset);
            unread_ = {};
        }
        position_.offset = offset;
    }

    /// Makes `size` unread bytes available. Returns false if the file ends first.
    bool fetch(std::size_t size) {
        if (unread_.size() >= size) {
            return true;
        }
        const std::size_t kept = unread_.size();
        if (kept != 0) {
            std::memmove(buffer_.data(), unread_.data(), kept);
        }
        buffer_.resize(std::max(buffer_.size(), size));
        unread_ = ByteView(buffer_).first(kept + input_->read(ByteSpan(buffer_).subspan(kept)));
        if (unread_.size() < size) {
            only_cut_ = input_->flaw().empty() && !unread_.empty();
            flaw_ = only_cut_ ? "is cut short" : input_->flaw();
        }
        return unread_.size() >= size;
    }

    /// Returns false, for the caller to pass on.
    bool damaged() {
        only_cut_ = false;
        flaw_ = fmt::format("is damaged in the block at byte {}", block_start_);
        return false;
    }

    /// For a block that seems to run past the end of the file: whether its closing length comes earlier. If
    /// so, its opening length is wrong.
    bool ends_earlier() const {
        constexpr std::size_t captured_at = 20;
        constexpr std::size_t packet_frame = 32;
        std::size_t size = block_frame;
        if (type_ == enhanced_packet_block && unread_.size() >= packet_frame) {
            size = packet_frame + round_up(get<std::uint32_t>(&unread_[captured_at]), 4);
        }
        while (size <= unread_.size() && get<std::uint32_t>(&unread_[size - 4]) != size) {
            size += 4;
        }
        return size <= unread_.size();
    }

    /// Sets `type_` and `body_`, and takes note of sections and interfaces.
    bool read_block() {
        block_start_ = position_.offset;
        if (!flaw_.empty() || !fetch(block_frame)) {
            return false;
        }
        type_ = get<std::uint32_t>(unread_.data());
        if (type_ == section_block) {
            swapped_ = load<std::uint32_t>(&unread_[8]) != byte_order_magic;
            if (get<std::uint32_t>(&unread_[8]) != byte_order_magic) {
                return damaged();
            }
            interfaces_.clear();
            position_.section = block_start_;
        }
        const std::size_t size = get<std::uint32_t>(&unread_[4]);
        if (size < block_frame || size > longest_block) {
            return damaged();
        }
        if (!fetch(size)) {
            return only_cut_ && (size % 4 != 0 || ends_earlier()) ? damaged() : false;
        }
        if (get<std::uint32_t>(&unread_[size - 4]) != size) {
            return damaged();
        }
        body_ = unread_.subspan(8, size - block_frame);
        jump(block_start_ + size);
        if (type_ == section_block || type_ == interface_block) {
            position_.described = position_.offset;
        }
        return type_ != interface_block || add_interface();
    }

    bool add_interface() {
        constexpr std::uint16_t resolution_option = 9;
        constexpr std::uint16_t offset_option = 14;
        if (body_.size() < 8 || interfaces_.size() == most_interfaces) {
            return damaged();
        }
        Interface added{.link_type = get<std::uint16_t>(body_.data()),
                        .snap_length = get<std::uint32_t>(&body_[4])};
        for (std::size_t at = 8; at + 4 < body_.size();) {
            const auto code = get<std::uint16_t>(&body_[at]);
            const std::size_t size = get<std::uint16_t>(&body_[at + 2]);
            at += 4;
            if (code == resolution_option && size == 1) {
                added.ticks_per_second = ticks_per_second(std::to_integer<unsigned>(body_[at]));
            } else if (code == offset_option && size == 8 && at + size <= body_.size()) {
                added.seconds_offset = get<std::uint64_t>(&body_[at]);
            }
            at += round_up(size, 4);
        }
        interfaces_.push_back(added);
        return true;
    }

    std::optional<Packet> timed_packet() {
        constexpr std::size_t header = 20;
        if (body_.size() >= header) {
            const std::size_t index = type_ == old_packet_block ? get<std::uint16_t>(body_.data())
                                                                : get<std::uint32_t>(body_.data());
            const std::uint64_t ticks =
                std::uint64_t{get<std::uint32_t>(&body_[4])} << 32U | get<std::uint32_t>(&body_[8]);
            const std::size_t captured = get<std::uint32_t>(&body_[12]);
            if (index < interfaces_.size() && captured <= body_.size() - header) {
                return Packet{.data = body_.subspan(header, captured),
                              .length = get<std::uint32_t>(&body_[16]),
                              .arrival = interfaces_[index].time(ticks),
                              .link_type = interfaces_[index].link_type};
            }
        }
        damaged();
        return {};
    }

    std::optional<Packet> simple_packet() {
        constexpr std::size_t header = 4;
        if (body_.size() < header || interfaces_.empty()) {
            damaged();
            return {};
        }
        const std::size_t length = get<std::uint32_t>(body_.data());
        const std::size_t snap = interfaces_[0].snap_length == 0 ? length : interfaces_[0].snap_length;
        return Packet{.data = body_.subspan(header, std::min({length, snap, body_.size() - header})),
                      .length = length,
                      .link_type = interfaces_[0].link_type};
    }

    std::unique_ptr<InputFile> input_;
    std::vector<std::byte> buffer_;
    /// The part of `buffer_` from `position_` on.
    ByteView unread_;
    Position position_;

    bool swapped_ = false;
    std::vector<Interface> interfaces_;

    std::uint64_t block_start_ = 0;
    std::uint32_t type_ = 0;
    ByteView body_;
};

}  // namespace

std::unique_ptr<PacketFile> open_pcapng(std::unique_ptr<InputFile> input) {
    return std::make_unique<PcapngFile>(std::move(input));
}

}  // namespace weir::recording
