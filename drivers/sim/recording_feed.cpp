#include "drivers/sim/recording_feed.h"

#include <algorithm>

#include "recording/sent_cursor.h"

namespace weir::drivers::sim {
namespace {

using Kind = readout::Piece::Kind;
using Sent = recording::SentCursor::Sent;

bool differ_in(std::initializer_list<const char*> keys, const format::Format& one,
               const format::Format& other) {
    return std::ranges::any_of(keys, [&](const char* key) {
        return to_json(one.description()[key]) != to_json(other.description()[key]);
    });
}

/// Whether `format` may find other frames in a recorded byte stream than `original` did.
bool frames_anew(const recording::RecordedStream& stream, const format::Format& original,
                 const format::Format& format) {
    if (kind_for(original, format) == Kind::bytes) {
        return true;
    }
    if (stream.has_unframed) {
        return differ_in({"length", "trailer", "magic", "match", "word", "header", "max_length"}, original,
                         format);
    }
    // Padded frames whose padding was not recorded make no stream.
    return original.description()["stride"].is_null() &&
           differ_in({"magic", "match", "word"}, original, format);
}

/// A gateway's message may be longer than this run's slots. If its frames stay the same, it can come in
/// parts.
std::size_t longest_datagram(const format::Format& original, const format::Format& format) {
    return kind_for(original, format) == Kind::frame ? UINT16_MAX : SIZE_MAX;
}

class RecordingFeed final : public FileFeed {
public:
    RecordingFeed(const Track& part, const format::Format& original, const format::Format& format,
                  const FeedPosition& from)
        : recording_(*part.recording),
          position_{from.inner[0], from.inner[1], from.inner[2]},
          in_stream_(from.inner[3] != 0),
          cursor_(recording_, part.stream, position_, longest_datagram(original, format)),
          length_(format.length()),
          frames_anew_(frames_anew(part.recorded(), original, format) &&
                       length_ != format::Format::Length::datagram),
          frame_kind_(frames_anew_ && length_ != format::Format::Length::any &&
                              length_ != format::Format::Length::transfer
                          ? Kind::bytes
                          : kind_for(original, format)) {
        pieces_.reserve(burst_pieces);
    }

    std::optional<readout::Piece> next() override {
        if (unread_.empty()) {
            unread_ = cursor_.next();
            ended_ = unread_.empty();
        }
        if (ended_) {
            return {};
        }
        const Sent& sent = unread_.front();
        const Kind kind = kind_of(sent.kind);
        if (in_stream_ && kind != Kind::bytes && kind != Kind::transfer_end) {
            // The bytes on the two sides of a hole or a break must not pass for one frame.
            in_stream_ = false;
            return readout::Piece{.kind = Kind::stream_end};
        }
        in_stream_ = kind == Kind::bytes;
        position_ = sent.after;
        unread_ = unread_.subspan(1);
        return kind == Kind::stream_end
                   ? std::nullopt
                   : std::optional(readout::Piece{sent.bytes, sent.arrival, kind, sent.sender});
    }

    bool pour(readout::Intake& intake) override {
        pieces_.clear();
        ByteCount bytes = 0;
        // Reading on from the cursor would end the life of the pieces gathered so far.
        do {
            if (const std::optional<readout::Piece> piece = next()) {
                pieces_.push_back(*piece);
                bytes += piece->data.size();
            }
        } while (!unread_.empty() && pieces_.size() < burst_pieces && bytes < burst_bytes);
        intake.deliver(pieces_);
        return true;
    }

    bool ended() const override { return ended_; }
    FeedPosition position() const override {
        return {.inner = {position_.frame, position_.note, position_.pieces, in_stream_ ? 1U : 0U}};
    }
    bool found_data() const override { return position_.frame != 0 || position_.pieces != 0; }
    std::vector<std::string> warnings() const override { return recording_.faults(); }
    bool is_damaged() const override { return !recording_.faults().empty(); }

private:
    /// `stream_end` stands for what has no data, and only ends the stream if one is under way.
    Kind kind_of(recording::SentCursor::Kind kind) const {
        switch (kind) {
            case recording::SentCursor::Kind::frame:
                return in_stream_ && frames_anew_ && length_ == format::Format::Length::transfer
                           ? Kind::transfer_end
                           : frame_kind_;
            case recording::SentCursor::Kind::datagram:
            case recording::SentCursor::Kind::malformed:
                return Kind::datagram;
            case recording::SentCursor::Kind::cut_datagram:
                return Kind::cut_datagram;
            case recording::SentCursor::Kind::skipped:
                return frames_anew_ ? Kind::bytes : Kind::skipped;
            case recording::SentCursor::Kind::padding:
                return frames_anew_ ? Kind::bytes : Kind::padding;
            case recording::SentCursor::Kind::too_large:
                // The pool of this run may be large enough.
                return Kind::bytes;
            case recording::SentCursor::Kind::transfer_end:
                return in_stream_ ? Kind::transfer_end : Kind::stream_end;
            case recording::SentCursor::Kind::pause:
                return Kind::pause;
            default:
                return Kind::stream_end;
        }
    }

    const recording::Recording& recording_;
    recording::SentCursor::Position position_;
    /// The last piece was `bytes`.
    bool in_stream_;
    recording::SentCursor cursor_;
    format::Format::Length length_;
    bool frames_anew_;
    Kind frame_kind_;
    std::span<const Sent> unread_;
    std::vector<readout::Piece> pieces_;
    bool ended_ = false;
};

}  // namespace

std::unique_ptr<FileFeed> open_recording(const Track& part, const ReadSettings& settings,
                                         const FeedPosition& from) {
    const format::Format original = format::Format::parse(parse_json(part.recorded().info.format));
    return std::make_unique<RecordingFeed>(part, original, settings.format, from);
}

}  // namespace weir::drivers::sim
