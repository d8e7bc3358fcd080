#include "cli/tap/feeds.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/checksums.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/make_value.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "devices/sinks/tap/sample.h"
#include "drivers/drivers.h"
#include "drivers/udp/datagram_reader.h"
#include "drivers/udp/udp_socket.h"
#include "format/framer.h"
#include "format/presets.h"

namespace weir::cli {
namespace {

constexpr std::string_view udp_scheme = "udp://";

/// Tries each preset on the first datagrams.
class PresetGuess {
public:
    PresetGuess() {
        for (const std::string_view name : format::preset_names()) {
            // Without a rule for the length it would fit anything, and a stream's header is for files.
            const Value keys = format::preset_description(name);
            if (name != "raw" && keys.has("length") && !keys.has("stream_header") &&
                !(keys["length"].is_scalar() && keys["length"].as_text() == "layout")) {
                candidates_.push_back(
                    {name, format::Framer(format::Format::parse(name), drivers::DatagramReader::largest)});
            }
        }
    }

    void add(ByteView datagram) {
        if (tried_ < most_tried) {
            ++tried_;
            for (Candidate& candidate : candidates_) {
                candidate.fits += candidate.framer.split(datagram, found_) && !found_.empty() ? 1 : 0;
            }
        }
    }

    std::string text() const {
        std::string flags;
        for (const Candidate& candidate : candidates_) {
            // Boards mix other messages in with their data.
            if (2 * candidate.fits > tried_) {
                flags += fmt::format("{}--format {}", flags.empty() ? "" : " or ", candidate.name);
            }
        }
        return flags.empty()
                   ? "no preset fits these datagrams; docs/reference/formats.md shows how to describe them"
                   : "a preset's framing fits these datagrams: try " + flags;
    }

private:
    static constexpr std::size_t most_tried = 1000;

    struct Candidate {
        std::string_view name;
        format::Framer framer;
        std::size_t fits = 0;
    };

    std::vector<Candidate> candidates_;
    std::vector<format::FrameSpan> found_;
    std::size_t tried_ = 0;
};

Value udp_options(const Value& address) {
    Value listen = placed(address.as_text().substr(udp_scheme.size()), address.place());
    Value given;
    given.set("listen", listen);
    drivers::UdpSocket::check(given);
    return apply_schema(drivers::udp_driver().schema, given, "weir tap", "");
}

class UdpFeed final : public LiveFeed {
public:
    UdpFeed(const Value& address, const std::optional<format::Format>& format)
        : socket_(udp_options(address)),
          format_(format.value_or(raw_)),
          reader_(open_row_reader(format_)),
          datagram_(drivers::DatagramReader::largest) {
        if (format) {
            framer_.emplace(*format, drivers::DatagramReader::largest);
        }
    }

    const TappedFrame* next() override {
        while (given_ == found_.size()) {
            if (!receive()) {
                return nullptr;
            }
        }
        const format::FrameSpan span = found_[given_++];
        frame_.bytes = ByteView(datagram_).subspan(span.offset, span.length);
        frame_.number = numbered_++;
        return &frame_;
    }

    int fd() const override { return socket_.fd(); }

    std::string_view advice() const override {
        return "check the address and port that the board sends to, the firewall, and the interface's MTU";
    }

    std::vector<std::string> totals() const override {
        std::string line = fmt::format("datagrams: {}, {}", count_text(datagrams_), size_text(bytes_));
        if (datagrams_ != 0) {
            line += shortest_ == longest_ ? fmt::format(", each of {} bytes", longest_)
                                          : fmt::format(", of {} to {} bytes", shortest_, longest_);
        }
        if (framer_) {
            line += fmt::format("; malformed: {}", count_text(malformed_));
        }
        line += fmt::format("; dropped by the kernel: {}", count_text(socket_.drops()));
        if (datagrams_ == 0 || (framer_ && 2 * malformed_ <= datagrams_)) {
            return {line};
        }
        return {line, guess_.text()};
    }

private:
    bool receive() {
        SocketAddress& sender = frame_.sender.emplace();
        sender.size = sizeof sender.storage;
        const ssize_t got = ::recvfrom(fd(), datagram_.data(), datagram_.size(), 0,
                                       reinterpret_cast<sockaddr*>(&sender.storage), &sender.size);
        if (got < 0) {
            if (errno != EAGAIN && errno != EINTR) {
                throw_errno("cannot receive a datagram");
            }
            return false;
        }
        const ByteView datagram = ByteView(datagram_).first(static_cast<std::size_t>(got));
        ++datagrams_;
        bytes_ += datagram.size();
        shortest_ = std::min(shortest_, datagram.size());
        longest_ = std::max(longest_, datagram.size());
        guess_.add(datagram);

        frame_.arrival = wall_time();
        frame_.origin = crc32c(bytes_of(sender.storage).first(sender.size));
        frame_.malformed = framer_ && !framer_->split(datagram, found_);
        frame_.format = frame_.malformed ? raw_ : format_;
        frame_.reader = frame_.malformed ? nullptr : reader_.get();
        malformed_ += frame_.malformed ? 1 : 0;
        if (!framer_ || frame_.malformed) {
            found_.assign(1, {0, static_cast<std::uint32_t>(got)});
        }
        given_ = 0;
        return true;
    }

    drivers::UdpSocket socket_;
    format::Format raw_;
    format::Format format_;
    std::unique_ptr<recording::RowReader> reader_;
    std::optional<format::Framer> framer_;
    PresetGuess guess_;
    std::vector<std::byte> datagram_;
    std::vector<format::FrameSpan> found_;
    std::size_t given_ = 0;
    TappedFrame frame_;

    std::uint64_t numbered_ = 0;
    std::uint64_t datagrams_ = 0;
    std::uint64_t malformed_ = 0;
    ByteCount bytes_ = 0;
    std::size_t shortest_ = SIZE_MAX;
    std::size_t longest_ = 0;
};

class TapFeed final : public LiveFeed {
public:
    TapFeed(const Value& address, const std::optional<format::Format>& format)
        : socket_(devices::TapSocket::subscriber(devices::parse_tap_address(address))), own_format_(format) {}

    const TappedFrame* next() override {
        if (!socket_.receive(message_)) {
            return nullptr;
        }
        try {
            decode(parse_json(message_.json));
        } catch (const Error& error) {
            throw Error(fmt::format("what tcp://{} publishes is not a tap's message: {}",
                                    socket_.endpoint().text(), error.what()));
        }
        ++frames_;
        bytes_ += frame_.bytes.size();
        return &frame_;
    }

    int fd() const override { return socket_.fd(); }

    std::string_view advice() const override {
        return "check that a node is running, with a `tap` device at this address, and that its board sends";
    }

    std::vector<std::string> totals() const override {
        return {fmt::format("frames from the tap: {}, {}", count_text(frames_), size_text(bytes_))};
    }

private:
    struct Stream {
        format::Format format;
        std::unique_ptr<recording::RowReader> reader;
    };

    /// Each run brings new streams, so the old ones are forgotten when there are this many.
    static constexpr std::size_t most_streams = 256;

    void decode(const Value& about) {
        frame_.bytes = message_.frame;
        frame_.arrival = about["arrival"].as_count();
        frame_.number = about["number"].as_count();
        frame_.node = about["node"].as_text();
        frame_.device = about["device"].as_text();
        frame_.stream = about["stream"].as_text();
        frame_.origin = crc32c(text_bytes(frame_.stream));
        if (!streams_.contains(frame_.origin)) {
            if (streams_.size() == most_streams) {
                streams_.clear();
            }
            const format::Format format = own_format_ ? *own_format_ : format::Format::parse(about["format"]);
            streams_[frame_.origin] = {format, open_row_reader(format)};
        }
        const Stream& stream = streams_.at(frame_.origin);
        frame_.format = stream.format;
        frame_.reader = stream.reader.get();
    }

    devices::TapSocket socket_;
    std::optional<format::Format> own_format_;
    /// By origin.
    std::map<std::uint64_t, Stream> streams_;
    devices::TapMessage message_;
    TappedFrame frame_;
    std::uint64_t frames_ = 0;
    ByteCount bytes_ = 0;
};

}  // namespace

std::unique_ptr<LiveFeed> open_live_feed(const Value& address, const std::optional<format::Format>& format) {
    const std::string text = address.as_text();
    if (text.starts_with(udp_scheme)) {
        return std::make_unique<UdpFeed>(address, format);
    }
    if (!text.starts_with("tcp://")) {
        address.fail(fmt::format(
            "expected udp://HOST:PORT for a board, tcp://HOST:PORT for a tap, or a file that exists, "
            "but found {}",
            address.describe()));
    }
    return std::make_unique<TapFeed>(address, format);
}

std::unique_ptr<recording::RowReader> open_row_reader(const format::Format& format) {
    try {
        return recording::tables_in(format).empty() ? nullptr
                                                    : std::make_unique<recording::RowReader>(format);
    } catch (const Error& error) {
        log_warning("no rows are shown: {}", error.what());
        return nullptr;
    }
}

}  // namespace weir::cli
