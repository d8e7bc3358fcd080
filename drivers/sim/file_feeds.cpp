#include "drivers/sim/file_feeds.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <bitset>
#include <map>
#include <set>

#include "core/error.h"
#include "core/log.h"
#include "format/framer.h"
#include "format/layout.h"
#include "recording/capture/capture.h"
#include "recording/capture/input_file.h"
#include "recording/contexts.h"
#include "recording/layout.h"
#include "recording/paths.h"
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

/// Plays one stream of a recording as its board sent it, so that another format can frame it anew.
class RecordingFeed final : public FileFeed {
public:
    RecordingFeed(const Track& part, const format::Format& original, const format::Format& format,
                  const FeedPosition& from)
        : recording_(*part.recording),
          position_{from.inner[0], from.inner[1], from.inner[2]},
          in_stream_((from.inner[3] & 1U) != 0),
          context_given_((from.inner[3] & 2U) != 0),
          cursor_(recording_, part.stream, position_, longest_datagram(original, format)),
          length_(format.length()),
          frames_anew_(frames_anew(part.recorded(), original, format) &&
                       length_ != format::Format::Length::datagram),
          frame_kind_(frames_anew_ && length_ != format::Format::Length::any &&
                              length_ != format::Format::Length::transfer
                          ? Kind::bytes
                          : kind_for(original, format)) {
        pieces_.reserve(burst_pieces);
        if (frame_kind_ == Kind::bytes ? format.has_stream_header() : format::needs_context(format)) {
            contexts_.emplace(recording_, part.stream, format, position_.frame);
        }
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
        if (contexts_ && !context_given_ && needs_context_before(sent)) {
            context_given_ = true;
            return context_piece(position_.frame);
        }
        in_stream_ = kind == Kind::bytes;
        context_given_ = false;
        const std::uint64_t before = std::exchange(position_, sent.after).frame;
        unread_ = unread_.subspan(1);
        if (contexts_ && sent.kind == recording::SentCursor::Kind::hole) {
            return context_piece(before);
        }
        return kind == Kind::stream_end
                   ? std::nullopt
                   : std::optional(readout::Piece{sent.bytes, sent.arrival, kind, sent.sender});
    }

    bool pour(readout::Intake& intake) override {
        pieces_.clear();
        ByteCount bytes = 0;
        context_bytes_.clear();
        // Reading on from the cursor, or another context, would end the life of the pieces gathered so far.
        do {
            if (const std::optional<readout::Piece> piece = next()) {
                pieces_.push_back(*piece);
                bytes += piece->data.size();
            }
        } while (!unread_.empty() && context_bytes_.empty() && pieces_.size() < burst_pieces &&
                 bytes < burst_bytes);
        intake.deliver(pieces_);
        return true;
    }

    bool ended() const override { return ended_; }
    FeedPosition position() const override {
        return {.inner = {position_.frame, position_.note, position_.pieces,
                          (in_stream_ ? 1U : 0U) | (context_given_ ? 2U : 0U)}};
    }
    bool found_data() const override { return position_.frame != 0 || position_.pieces != 0; }
    std::vector<std::string> warnings() const override { return recording_.faults(); }
    bool is_damaged() const override { return !recording_.faults().empty(); }

private:
    bool needs_context_before(const Sent& sent) {
        using SentKind = recording::SentCursor::Kind;
        if (position_.frame == 0 && position_.pieces == 0) {
            // A later run on one connection has its header only in its contexts.
            return sent.kind != SentKind::header && sent.kind != SentKind::hole;
        }
        if (frame_kind_ == Kind::bytes || (sent.kind != SentKind::frame && sent.kind != SentKind::datagram)) {
            return false;
        }
        const format::Context* context = contexts_->latest(position_.frame);
        return context != nullptr && context->frame == position_.frame &&
               (context->flags & format::Context::derived) == 0;
    }

    /// What the readout must know to go on at the next frame, if it has had those below the number `had`. A
    /// readout that finds the frames anew gets the header as the start of a new stream.
    std::optional<readout::Piece> context_piece(std::uint64_t had) {
        const format::Context* latest = contexts_->latest(position_.frame);
        format::Context context = latest != nullptr ? *latest : format::Context();
        if (frame_kind_ == Kind::bytes) {
            context_bytes_ = std::move(context.header);
            in_stream_ = !context_bytes_.empty();
            return in_stream_ ? std::optional(readout::Piece{.data = context_bytes_}) : std::nullopt;
        }
        if (latest == nullptr || context.frame < had || context.frame > position_.frame) {
            context = {
                .frame = had, .flags = format::Context::lacks_state, .header = std::move(context.header)};
        }
        context.frame = position_.frame - context.frame;
        context_bytes_.clear();
        format::encode_context(context, context_bytes_);
        return readout::Piece{.data = context_bytes_, .kind = Kind::context};
    }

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
            case recording::SentCursor::Kind::header:
                return frame_kind_ == Kind::bytes ? Kind::bytes : Kind::header;
            default:
                return Kind::stream_end;
        }
    }

    const recording::Recording& recording_;
    recording::SentCursor::Position position_;
    /// The last piece was `bytes`.
    bool in_stream_;
    /// The context that stands before the cursor's next piece has been given.
    bool context_given_;
    recording::SentCursor cursor_;
    format::Format::Length length_;
    bool frames_anew_;
    Kind frame_kind_;
    /// Nothing if the readout has no use for contexts.
    std::optional<recording::ContextCursor> contexts_;
    std::vector<std::byte> context_bytes_;
    std::span<const Sent> unread_;
    std::vector<readout::Piece> pieces_;
    bool ended_ = false;
};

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
            (!settings_.format.has_sequence() || settings_.format.layout().sequence->when ||
             reader_.lost_at_an_end())) {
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
        const format::Format original = format::Format::parse(parse_json(part.recorded().info.format));
        return std::make_unique<RecordingFeed>(part, original, settings.format, from);
    }
    if (part.kind == Track::Kind::capture) {
        return std::make_unique<CaptureFeed>(part, settings, from);
    }
    return std::make_unique<StreamFeed>(part, settings, from);
}

namespace {

Track::Kind kind_of_file(const std::string& path) {
    struct stat status {};
    if ((::stat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode)) || recording::is_recording(path)) {
        return Track::Kind::recording;
    }
    recording::InputFile input(path);
    std::array<char, recording::recording_magic.size()> start{};
    input.read(std::as_writable_bytes(std::span(start)));
    if (input.gzipped() && start == recording::recording_magic) {
        throw Error(path + " is a gzipped recording: unpack it first");
    }
    if (recording::is_capture(path)) {
        return Track::Kind::capture;
    }
    // A recording that was cut to nothing, or wiped, has only its name left.
    return recording::has_recording_name(path) ? Track::Kind::recording : Track::Kind::stream;
}

/// Adds the parts of the first of `items`, and of the recordings that go with it. Returns how many it took.
std::size_t add_parts(std::span<const Value> items, std::vector<Track>& parts, const FaultHandler& on_fault) {
    std::vector<std::string> paths;
    const Value* blamed = &items.front();
    try {
        for (const Value& item : items) {
            blamed = &item;
            const std::string path = item.as_text();
            const Track::Kind kind = kind_of_file(path);
            if (kind != Track::Kind::recording && paths.empty()) {
                parts.push_back({.kind = kind, .path = path});
                return 1;
            }
            // Whoever names a recording twice wants it twice.
            if (kind != Track::Kind::recording ||
                std::find(paths.begin(), paths.end(), path) != paths.end()) {
                break;
            }
            paths.push_back(path);
        }
        blamed = &items.front();
        const auto recording = std::make_shared<const recording::Recording>(paths);
        if (recording->streams().empty()) {
            log_warning("{}: the recording holds no stream", paths.front());
            if (on_fault && !recording->faults().empty()) {
                for (const std::string& fault : recording->faults()) {
                    log_warning("{}", fault);
                }
                on_fault(paths.front());
            }
        }
        for (std::size_t stream = 0; stream < recording->streams().size(); ++stream) {
            parts.push_back({Track::Kind::recording, paths.front(), recording, stream});
        }
    } catch (const Error& error) {
        blamed->fail(error.what());
    }
    return paths.size();
}

std::string quoted_list(const std::set<std::string>& names) {
    std::string list;
    for (const std::string& name : names) {
        list += fmt::format("{}'{}'", list.empty() ? "" : ", ", name);
    }
    return list;
}

void keep_chosen_node(std::vector<Track>& parts, const Value& given) {
    std::set<std::string> nodes;
    for (const Track& part : parts) {
        if (part.recording) {
            nodes.insert(part.recorded().info.node);
        }
    }
    const std::string wanted = given.as_text();
    if (!nodes.empty() && !nodes.contains(wanted)) {
        given.fail(
            fmt::format("the recording has no stream of node '{}', but of {}", wanted, quoted_list(nodes)));
    }
    std::erase_if(parts,
                  [&](const Track& part) { return part.recording && part.recorded().info.node != wanted; });
}

/// Whose streams to take from the recordings.
std::string chosen_readout(const std::vector<Track>& parts, const Value& options, const std::string& device) {
    std::set<std::string> readouts;
    std::set<std::string> names;
    for (const Track& part : parts) {
        if (part.recording) {
            readouts.insert(part.recorded().info.device);
            names.insert(part.recorded().name());
        }
    }
    const Value& given = options["device"];
    const std::string wanted = given.is_null() ? device : given.as_text();
    if (names.empty() || names.contains(wanted) || readouts.contains(wanted)) {
        return wanted;
    }
    if (given.is_null() && readouts.size() == 1) {
        return *readouts.begin();
    }
    const Value& blamed = given.is_null() ? options["replay"].items().front() : given;
    blamed.fail(
        fmt::format("the recording has no readout '{}', but {}. Choose one with the driver's key 'device'",
                    wanted, quoted_list(names)));
}

/// One readout must not get the streams of two nodes or two stages in one run, as their counters would mix.
void refuse_rivals(const std::vector<Track>& parts, const Value& options, const std::string& readout) {
    std::map<std::pair<const recording::Recording*, std::uint64_t>,
             std::pair<std::set<std::string>, std::set<std::string>>>
        by_run;
    for (const Track& part : parts) {
        if (part.recording) {
            auto& [nodes, names] = by_run[{part.recording.get(), part.recorded().run}];
            nodes.insert(part.recorded().info.node);
            names.insert(part.recorded().name());
        }
    }
    const Value& blamed = options["replay"].items().front();
    for (const auto& [run, rivals] : by_run) {
        if (rivals.first.size() > 1) {
            blamed.fail(fmt::format(
                "the recording has a '{}' of each of the nodes {}. Choose one with the driver's key 'node'",
                readout, quoted_list(rivals.first)));
        }
        if (rivals.second.size() > 1) {
            blamed.fail(
                fmt::format("the recording has the frames of '{}' as rewritten by each of {}. Choose one "
                            "with the driver's key 'device'",
                            readout, quoted_list(rivals.second)));
        }
    }
}

}  // namespace

std::vector<Track> make_playlist(const Value& options, const std::string& device,
                                 const FaultHandler& on_fault) {
    std::vector<Track> parts;
    for (auto items = options["replay"].items(); !items.empty();) {
        items = items.subspan(add_parts(items, parts, on_fault));
    }
    if (!options["node"].is_null()) {
        keep_chosen_node(parts, options["node"]);
    }
    const std::string readout = chosen_readout(parts, options, device);
    std::erase_if(parts, [&](const Track& part) {
        return part.recording && !recording::answers_to(part.recording->streams(), part.recorded(), readout);
    });
    if (!parts.empty()) {
        refuse_rivals(parts, options, readout);
    }
    return parts;
}

}  // namespace weir::drivers::sim
