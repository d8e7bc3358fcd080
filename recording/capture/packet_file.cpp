#include "recording/capture/packet_file.h"

#include <fmt/core.h>
#include <pcap/pcap.h>

#include <array>
#include <cstdio>
#include <exception>

#include "core/error.h"
#include "recording/capture/input_file.h"

namespace weir::recording {
namespace {

/// A classic pcap file, which libpcap reads through a stdio stream over the InputFile.
class PcapFile final : public PacketFile {
public:
    explicit PcapFile(std::unique_ptr<InputFile> input) : input_(std::move(input)) {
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

    std::unique_ptr<InputFile> input_;
    std::uint64_t record_start_ = 0;
    std::exception_ptr failure_;
    std::array<char, 128 * kib> buffer_;
    std::unique_ptr<std::FILE, Close> stream_;
    std::unique_ptr<pcap_t, Close> pcap_;
};

}  // namespace

std::unique_ptr<PacketFile> open_pcap(std::unique_ptr<InputFile> input) {
    return std::make_unique<PcapFile>(std::move(input));
}

}  // namespace weir::recording
