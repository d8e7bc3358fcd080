#include "drivers/sim/file_feeds.h"

#include <fmt/core.h>

#include <algorithm>

#include "readout/capture/capture.h"
#include "readout/capture/input_file.h"
#include "readout/format/framer.h"

namespace weir::sim {
namespace {

class StreamFeed final : public FileFeed {
public:
    StreamFeed(const Track& part, const ReadSettings& settings, const FeedPosition& from)
        : path_(part.path), input_(part.path), piece_size_(settings.piece_size), start_(from.inner[0]) {
        if (!input_.gzipped()) {
            input_.seek(start_);
        }
    }

    std::optional<Piece> next() override {
        buffer_.resize(piece_size_);
        return read(buffer_);
    }

    bool pour(Intake& intake) override {
        const ByteSpan room = intake.room(page_size);
        if (room.empty()) {
            return false;
        }
        if (const std::optional<Piece> piece = read(room.first(std::min(room.size(), burst_bytes)))) {
            deliver_piece(intake, *piece);
        }
        return true;
    }

    bool ended() const override { return ended_; }
    FeedPosition position() const override { return {.inner = {std::max(start_, input_.offset())}}; }
    bool found_data() const override { return input_.offset() != 0; }

    std::vector<std::string> warnings() const override {
        if (!input_.flaw().empty()) {
            return {fmt::format("{}: the file {}; all before that was read", path_, input_.flaw())};
        }
        return found_data() ? std::vector<std::string>() : std::vector{path_ + ": the file is empty"};
    }

private:
    std::optional<Piece> read(ByteSpan into) {
        // A gzipped file is unpacked up to the start a little at a time, so that the readout's heartbeat goes
        // on.
        const std::uint64_t before_start = start_ - std::min(start_, input_.offset());
        const std::size_t size = input_.read(
            before_start == 0 ? into : into.first(std::min({into.size(), before_start, 16 * kib})));
        ended_ = size == 0;
        return ended_ || before_start != 0 ? std::nullopt : std::optional(Piece{.data = into.first(size)});
    }

    const std::string& path_;
    InputFile input_;
    std::size_t piece_size_;
    std::uint64_t start_;
    std::vector<std::byte> buffer_;
    bool ended_ = false;
};

class CaptureFeed final : public FileFeed {
public:
    CaptureFeed(const Track& part, const ReadSettings& settings, const FeedPosition& from)
        : reader_(part.path, settings.udp_port), framer_(settings.format, settings.format.longest()) {
        if (from.inner != FeedPosition().inner) {
            reader_.seek(std::bit_cast<CaptureReader::Position>(from.inner));
            found_data_ = true;
        }
    }

    std::optional<Piece> next() override {
        const std::optional<UdpDatagram> datagram = reader_.step();
        if (!datagram) {
            return {};
        }
        found_data_ = true;
        matched_ = matched_ || (!datagram->cut && framer_.split(datagram->payload, frames_));
        return Piece{datagram->payload, datagram->arrival,
                     datagram->cut ? Piece::Kind::cut_datagram : Piece::Kind::datagram};
    }

    bool ended() const override { return reader_.ended(); }
    FeedPosition position() const override {
        return {.inner = std::bit_cast<decltype(FeedPosition::inner)>(reader_.position())};
    }
    bool found_data() const override { return found_data_; }
    std::vector<std::string> warnings() const override { return reader_.warnings(matched_); }

private:
    CaptureReader reader_;
    Framer framer_;
    std::vector<FrameSpan> frames_;
    bool found_data_ = false;
    bool matched_ = false;
};

class RecordingFeed final : public FileFeed {
public:
    RecordingFeed(const Track& part, const ReadSettings& settings, const FeedPosition& from)
        : recording_(*part.recording),
          cursor_(recording_.frames(part.stream, from.inner[0])),
          kind_(kind_for(Format::parse(parse_json(part.recorded().info.format)), settings.format)),
          number_(from.inner[0]) {
        pieces_.reserve(burst_pieces);
    }

    std::optional<Piece> next() override {
        if (unread_.empty()) {
            unread_ = cursor_.next();
            ended_ = unread_.empty();
        }
        if (ended_) {
            return {};
        }
        const RecordedFrame& frame = unread_.front();
        if (kind_ == Piece::Kind::bytes && frame.number != number_) {
            // The bytes on the two sides of a hole must not pass for one frame.
            number_ = frame.number;
            return Piece{.kind = Piece::Kind::stream_end};
        }
        number_ = frame.number + 1;
        unread_ = unread_.subspan(1);
        return Piece{frame.bytes, frame.arrival, kind_};
    }

    bool pour(Intake& intake) override {
        pieces_.clear();
        ByteCount bytes = 0;
        // Reading on from the cursor would end the life of the frames gathered so far.
        while (const std::optional<Piece> piece = next()) {
            pieces_.push_back(*piece);
            bytes += piece->data.size();
            if (unread_.empty() || pieces_.size() == burst_pieces || bytes >= burst_bytes) {
                break;
            }
        }
        intake.deliver(pieces_);
        return true;
    }

    bool ended() const override { return ended_; }
    FeedPosition position() const override { return {.inner = {number_}}; }
    bool found_data() const override { return number_ != 0; }
    std::vector<std::string> warnings() const override { return recording_.faults(); }

private:
    const Recording& recording_;
    FrameCursor cursor_;
    Piece::Kind kind_;
    /// The least number that the next frame can have.
    std::uint64_t number_;
    std::span<const RecordedFrame> unread_;
    std::vector<Piece> pieces_;
    bool ended_ = false;
};

}  // namespace

std::unique_ptr<FileFeed> open_part(const Track& part, const ReadSettings& settings,
                                    const FeedPosition& from) {
    if (part.kind == Track::Kind::recording) {
        return std::make_unique<RecordingFeed>(part, settings, from);
    }
    if (part.kind == Track::Kind::capture) {
        return std::make_unique<CaptureFeed>(part, settings, from);
    }
    return std::make_unique<StreamFeed>(part, settings, from);
}

}  // namespace weir::sim
