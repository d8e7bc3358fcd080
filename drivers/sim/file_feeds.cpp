#include "drivers/sim/file_feeds.h"

#include <fmt/core.h>

#include <algorithm>
#include <bitset>

#include "drivers/sim/recording_feed.h"
#include "format/framer.h"
#include "recording/capture/capture.h"
#include "recording/capture/input_file.h"

namespace weir::drivers::sim {
namespace {

class StreamFeed final : public FileFeed {
public:
    StreamFeed(const Track& part, const ReadSettings& settings, const FeedPosition& from)
        : path_(part.path), input_(part.path), piece_size_(settings.piece_size), start_(from.inner[0]) {
        if (!input_.gzipped()) {
            input_.seek(start_);
        }
    }

    std::optional<readout::Piece> next() override {
        buffer_.resize(piece_size_);
        return read(buffer_);
    }

    bool pour(readout::Intake& intake) override {
        const ByteSpan room = intake.room(page_size);
        if (room.empty()) {
            return false;
        }
        if (const std::optional<readout::Piece> piece =
                read(room.first(std::min(room.size(), burst_bytes)))) {
            deliver_piece(intake, *piece);
        }
        return true;
    }

    bool ended() const override { return ended_; }
    FeedPosition position() const override { return {.inner = {std::max(start_, input_.offset())}}; }
    bool found_data() const override { return input_.offset() != 0; }

    bool is_damaged() const override { return !input_.flaw().empty(); }

    std::vector<std::string> warnings() const override {
        if (!input_.flaw().empty()) {
            return {fmt::format("{}: the file {}; all before that was read", path_, input_.flaw())};
        }
        return found_data() ? std::vector<std::string>() : std::vector{path_ + ": the file is empty"};
    }

private:
    std::optional<readout::Piece> read(ByteSpan into) {
        // A gzipped file is unpacked up to the start a little at a time, so that the readout's heartbeat goes
        // on.
        const std::uint64_t before_start = start_ - std::min(start_, input_.offset());
        const std::size_t size = input_.read(
            before_start == 0 ? into : into.first(std::min({into.size(), before_start, 16 * kib})));
        ended_ = size == 0;
        return ended_ || before_start != 0 ? std::nullopt
                                           : std::optional(readout::Piece{.data = into.first(size)});
    }

    const std::string& path_;
    recording::InputFile input_;
    std::size_t piece_size_;
    std::uint64_t start_;
    std::vector<std::byte> buffer_;
    bool ended_ = false;
};

/// Where the user names no port, a capture may hold other traffic than the board's. A port is foreign if none
/// of its datagrams fits the format, while one on another port does.
class PortJudge {
public:
    PortJudge(const std::string& path, const format::Format& format)
        : path_(path), framer_(format, format.longest()) {}

    void learn(const format::UdpDatagram& datagram) {
        if (!fits_[datagram.port] && !datagram.cut && framer_.split(datagram.payload, frames_)) {
            fits_[datagram.port] = any_fits_ = true;
        }
    }

    bool any_fits() const { return any_fits_; }

    /// Nothing means "not yet". To tell, it reads the file on its own, one packet in each call.
    std::optional<bool> is_foreign(std::uint16_t port) {
        if (fits_[port] || (scout_ && scout_->ended())) {
            return any_fits_ && !fits_[port];
        }
        if (!scout_) {
            scout_.emplace(path_);
        }
        if (const std::optional<format::UdpDatagram> datagram = scout_->step()) {
            learn(*datagram);
        }
        return std::nullopt;
    }

private:
    const std::string& path_;
    format::Framer framer_;
    std::vector<format::FrameSpan> frames_;
    std::bitset<UINT16_MAX + 1> fits_;
    bool any_fits_ = false;
    std::optional<recording::CaptureReader> scout_;
};

class CaptureFeed final : public FileFeed {
public:
    CaptureFeed(const Track& part, const ReadSettings& settings, const FeedPosition& from)
        : settings_(settings), reader_(part.path, settings.udp_port), ports_(part.path, settings.format) {
        if (from.inner != FeedPosition().inner) {
            reader_.seek(std::bit_cast<recording::CaptureReader::Position>(from.inner));
            found_data_ = true;
        }
    }

    std::optional<readout::Piece> next() override {
        if (!waiting_) {
            before_waiting_ = reader_.position();
            waiting_ = reader_.step();
            if (!waiting_) {
                return {};
            }
            found_data_ = true;
            ports_.learn(*waiting_);
        }
        const std::optional<bool> foreign =
            settings_.udp_port ? std::optional(false) : ports_.is_foreign(waiting_->port);
        if (!foreign) {
            return {};
        }
        const format::UdpDatagram datagram = *std::exchange(waiting_, std::nullopt);
        const readout::Piece::Kind kind =
            datagram.cut ? readout::Piece::Kind::cut_datagram : readout::Piece::Kind::datagram;
        return readout::Piece{datagram.payload, datagram.arrival,
                              *foreign ? readout::Piece::Kind::foreign_datagram : kind, datagram.sender};
    }

    bool ended() const override { return !waiting_ && reader_.ended(); }
    FeedPosition position() const override {
        return {.inner = std::bit_cast<decltype(FeedPosition::inner)>(waiting_ ? before_waiting_
                                                                               : reader_.position())};
    }
    bool found_data() const override { return found_data_; }
    std::vector<std::string> warnings() const override { return reader_.warnings(ports_.any_fits()); }
    bool is_damaged() const override { return reader_.is_damaged(); }

    void count_losses(NamedCounters& counters) const override {
        if (reader_.is_cut()) {
            counters.get("cut_captures", "Captures that end inside a packet").add();
        }
        // Where the frames have a counter, these are `missing`, and those of other traffic are not. But no
        // counter shows a loss before its first frame or after its last.
        if (reader_.lost_in_fragments() != 0 &&
            (!settings_.format.has_sequence() || reader_.lost_at_an_end())) {
            counters.get("fragment_drops", "Datagrams with an IP fragment missing or wrong")
                .add(reader_.lost_in_fragments());
        }
    }

private:
    const ReadSettings& settings_;
    recording::CaptureReader reader_;
    PortJudge ports_;
    /// A datagram of which it is not yet known whether it is the board's.
    std::optional<format::UdpDatagram> waiting_;
    recording::CaptureReader::Position before_waiting_;
    bool found_data_ = false;
};

}  // namespace

std::unique_ptr<FileFeed> open_part(const Track& part, const ReadSettings& settings,
                                    const FeedPosition& from) {
    if (part.kind == Track::Kind::recording) {
        return open_recording(part, settings, from);
    }
    if (part.kind == Track::Kind::capture) {
        return std::make_unique<CaptureFeed>(part, settings, from);
    }
    return std::make_unique<StreamFeed>(part, settings, from);
}

}  // namespace weir::drivers::sim
