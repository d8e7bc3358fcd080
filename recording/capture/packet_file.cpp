#include "recording/capture/packet_file.h"

#include <fmt/core.h>
#include <pcap/pcap.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <exception>
#include <vector>

#include "core/error.h"

namespace weir::recording {
namespace {

/// A classic pcap file, which libpcap reads through a stdio stream over the InputFile.
class PcapFile final : public PacketFile {
public:
    explicit PcapFile(std::unique_ptr<InputFile> input) : PacketFile(std::move(input)) {
        stream_.reset(::fopencookie(this, "r", {.read = read_input, .seek = seek_input}));
        if (!stream_) {
            throw_errno("cannot open a capture");
        }
        std::setvbuf(stream_.get(), buffer_.data(), _IOFBF, buffer_.size());
        std::array<char, PCAP_ERRBUF_SIZE> message{};
        pcap_.reset(::pcap_fopen_offline_with_tstamp_precision(stream_.get(), PCAP_TSTAMP_PRECISION_NANO,
                                                               message.data()));
        if (pcap_) {
            // libpcap closes it now.
            static_cast<void>(stream_.release());
        } else {
            note_flaw(stream_.get(), message.data());
        }
    }

    std::optional<Packet> next() override {
        if (!flaw_.empty()) {
            return {};
        }
        pcap_pkthdr* header = nullptr;
        const u_char* data = nullptr;
        record_start_ = position().offset;
        const int result = ::pcap_next_ex(pcap_.get(), &header, &data);
        if (result != 1) {
            note_flaw(::pcap_file(pcap_.get()), result == PCAP_ERROR ? ::pcap_geterr(pcap_.get()) : "");
            return {};
        }
        if (header->len == 0 && header->caplen == 0 && header->ts.tv_sec == 0) {
            flaw_ = fmt::format("is damaged: it has zeros for the packet at byte {}", record_start_);
            return {};
        }
        // The file's seconds are unsigned, but libpcap widens them as if they were not.
        const WallTime seconds = static_cast<std::uint32_t>(header->ts.tv_sec);
        return Packet{.data = {reinterpret_cast<const std::byte*>(data), header->caplen},
                      .length = header->len,
                      .arrival = seconds * 1'000'000'000 + static_cast<std::uint32_t>(header->ts.tv_usec),
                      .link_type = ::pcap_datalink(pcap_.get())};
    }

    Position position() const override {
        return {.offset = pcap_ ? static_cast<std::uint64_t>(::ftello(::pcap_file(pcap_.get()))) : 0};
    }

    void seek(const Position& position) override {
        if (pcap_) {
            ::fseeko(::pcap_file(pcap_.get()), static_cast<off_t>(position.offset), SEEK_SET);
        }
    }

private:
    void note_flaw(std::FILE* stream, std::string_view message) {
        if (failure_) {
            std::rethrow_exception(failure_);
        }
        if (message.empty() || !input_->flaw().empty()) {
            flaw_ = input_->flaw();
        } else {
            only_cut_ = std::feof(stream) != 0 && pcap_ && !has_false_record();
            flaw_ = only_cut_ || (!pcap_ && std::feof(stream) != 0) ? "is cut short"
                                                                    : fmt::format("is damaged ({})", message);
        }
    }

    /// A garbled length can also point past the end of the file, but leaves a header that contradicts itself.
    bool has_false_record() {
        // Seeking back decompresses the file again, which could delay the readout's heartbeat for too long.
        if (input_->gzipped() && record_start_ > 64 * mib) {
            return false;
        }
        std::array<std::uint32_t, 4> words{};
        input_->seek(record_start_);
        if (input_->read(std::as_writable_bytes(std::span(words))) != sizeof words) {
            return false;
        }
        for (std::uint32_t& word : words) {
            word = ::pcap_is_swapped(pcap_.get()) != 0 ? __builtin_bswap32(word) : word;
        }
        const auto [seconds, fraction, captured, length] = words;
        return fraction >= 1'000'000'000 || captured > length || length > 16 * mib;
    }

    // An exception must not pass through stdio and libpcap, so these two keep it for note_flaw().
    static ssize_t read_input(void* cookie, char* into, std::size_t size) {
        auto& self = *static_cast<PcapFile*>(cookie);
        try {
            return static_cast<ssize_t>(self.input_->read({reinterpret_cast<std::byte*>(into), size}));
        } catch (...) {
            self.failure_ = std::current_exception();
            return -1;
        }
    }

    static int seek_input(void* cookie, off64_t* offset, int whence) {
        auto& self = *static_cast<PcapFile*>(cookie);
        try {
            *offset += whence == SEEK_CUR ? static_cast<off64_t>(self.input_->offset()) : 0;
            self.input_->seek(static_cast<std::uint64_t>(*offset));
            return 0;
        } catch (...) {
            self.failure_ = std::current_exception();
            return -1;
        }
    }

    struct Close {
        void operator()(std::FILE* stream) const { std::fclose(stream); }
        void operator()(pcap_t* pcap) const { ::pcap_close(pcap); }
    };

    std::uint64_t record_start_ = 0;
    std::exception_ptr failure_;
    std::array<char, 128 * kib> buffer_;
    std::unique_ptr<std::FILE, Close> stream_;
    std::unique_ptr<pcap_t, Close> pcap_;
};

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

/// libpcap reads a pcapng file only while all its interfaces have one link type and snap length, and all its
/// sections one byte order. Captures on several interfaces and merged files break that, so this reads the
/// blocks itself. The layout is that of draft-ietf-opsawg-pcapng.
class PcapngFile final : public PacketFile {
public:
    explicit PcapngFile(std::unique_ptr<InputFile> input)
        : PacketFile(std::move(input)), buffer_(256 * kib) {}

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

enum class Container { none, pcap, pcapng };

/// Leaves `input` at its start.
Container container_of(InputFile& input) {
    std::array<std::byte, 12> start{};
    input.read(start);
    input.seek(0);
    const auto has = [&](std::size_t offset, std::uint32_t magic) {
        const auto word = load<std::uint32_t>(&start[offset]);
        return word == magic || word == __builtin_bswap32(magic);
    };
    // Microseconds, nanoseconds, and the longer packet headers of some old Linux systems.
    if (has(0, 0xa1b2c3d4) || has(0, 0xa1b23c4d) || has(0, 0xa1b2cd34)) {
        return Container::pcap;
    }
    return has(0, 0x0a0d0d0a) && has(8, 0x1a2b3c4d) ? Container::pcapng : Container::none;
}

}  // namespace

bool is_capture(const std::string& path) {
    InputFile input(path);
    return container_of(input) != Container::none;
}

std::unique_ptr<PacketFile> open_capture(const std::string& path) {
    auto input = std::make_unique<InputFile>(path);
    const Container container = container_of(*input);
    if (container == Container::none) {
        throw Error(path + " is no pcap or pcapng capture");
    }
    if (container == Container::pcap) {
        return std::make_unique<PcapFile>(std::move(input));
    }
    return std::make_unique<PcapngFile>(std::move(input));
}

}  // namespace weir::recording
