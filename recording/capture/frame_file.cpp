#include "recording/capture/frame_file.h"

#include <algorithm>
#include <cstring>

#include "core/error.h"
#include "format/layout.h"
#include "format/wrong_format.h"

namespace weir::recording {

FrameFile::FrameFile(std::string path, const format::Format& format)
    : path_(std::move(path)),
      format_(format),
      longest_(std::min(format.longest(), gib)),
      framer_(format, longest_ + mib / 2),
      tracker_(format),
      found_(4096) {
    tracker_.check_rate(true);
}

FrameFile::FrameFile(const std::string& path, const format::Format& format,
                     std::optional<std::uint16_t> udp_port)
    : FrameFile(path, format) {
    if (recording::is_capture(path)) {
        capture_ = std::make_unique<CaptureReader>(path, udp_port);
        in_datagrams_ = true;
    } else if (udp_port) {
        throw UsageError(path + " is no pcap or pcapng capture, so it has no UDP ports");
    } else if (format.length() == format::Format::Length::datagram) {
        throw UsageError(path + " is no pcap or pcapng capture, and the format has 'length: datagram'");
    } else {
        stream_ = std::make_unique<InputFile>(path);
    }
}

FrameFile::FrameFile(const Recording& recording, std::size_t stream, const format::Format& format,
                     ByteView header)
    : FrameFile("'" + recording.streams()[stream].name() + "'", format) {
    using Length = format::Format::Length;
    const std::optional<format::Note>& account = recording.streams()[stream].account;
    sent_ = std::make_unique<SentBytes>(recording, stream);
    in_datagrams_ = (account && account->in_datagrams) || format.length() == Length::datagram ||
                    format.length() == Length::transfer;
    if (!header.empty() && format.has_stream_header() && framer_.resume_header(header)) {
        stream_header_.emplace(header.begin(), header.end());
    }
}

const FrameFile::Batch* FrameFile::next() {
    batch_.frames.clear();
    batch_.number = census_.frames;
    batch_.follows_gap = false;
    batch_.starts_stream = census_.frames == 0;
    while (batch_.frames.empty()) {
        if (!waiting_.empty()) {
            take_adjacent();
        } else if (ended_) {
            return nullptr;
        } else if (in_datagrams_) {
            read_datagram();
        } else {
            read_stream();
        }
    }
    for (const ByteView frame : batch_.frames) {
        tracker_.count(frame, census_.frames++, batch_.arrival);
        census_.bytes += frame.size();
    }
    return &batch_;
}

void FrameFile::read_datagram() {
    const std::optional<format::UdpDatagram> datagram = capture_ ? capture_->next() : sent_->next_datagram();
    if (!datagram) {
        ended_ = true;
        return;
    }
    Datagrams& port = ports_[datagram->port];
    if (datagram->cut || !framer_.split(datagram->payload, found_)) {
        ++census_.malformed;
        ++port.malformed;
        port.malformed_bytes += datagram->payload.size();
        batch_.follows_gap |= port.framed != 0;
        return;
    }
    ++port.framed;
    tracker_.set_sender(datagram->sender);
    batch_.arrival = datagram->arrival;
    batch_.sender = datagram->sender;
    batch_.port = datagram->port;
    for (const format::FrameSpan frame : found_) {
        batch_.frames.push_back(datagram->payload.subspan(frame.offset, frame.length));
    }
}

void FrameFile::read_stream() {
    batch_.follows_gap |= scan_skipped_ && expected_ < scanned_.size();
    if (needs_bytes_ && is_closed_) {
        pass_border();
    }
    if (needs_bytes_) {
        refill();
    }
    expected_ = framer_.padding_due();
    const format::Framer::Scan scan =
        framer_.scan(rest_, is_closed_ ? format::Ending::closed : format::Ending::open, found_);
    census_.skipped_bytes += scan.skipped;
    scanned_ = rest_.first(scan.consumed);
    rest_ = rest_.subspan(scan.consumed);
    waiting_ = std::span(found_).first(scan.frames);
    scan_skipped_ = scan.skipped != 0 || scan.too_large != 0;
    if (scan.has_header) {
        stream_header_.emplace(scanned_.begin(), scanned_.end());
    }
    needs_bytes_ = scan.frames != found_.size() && !scan.has_header;
    ended_ = needs_bytes_ && is_closed_ && (!sent_ || sent_->border() == SentBytes::Border::end);
}

void FrameFile::pass_border() {
    if (sent_->border() == SentBytes::Border::gap) {
        framer_.resume_at_frame();
        batch_.follows_gap = true;
    } else {
        batch_.starts_stream = true;
    }
}

void FrameFile::refill() {
    // The buffer grows only for long frames. Where nothing marks a frame's end, it always holds the longest.
    using Length = format::Format::Length;
    const std::size_t most = longest_ + mib;
    const bool is_unmarked = format_.length() == Length::any || format_.length() == Length::transfer;
    const std::size_t kept = rest_.size();
    if (kept != 0) {
        std::memmove(buffer_.data(), rest_.data(), kept);
    }
    buffer_.resize(
        std::max(buffer_.size(), is_unmarked ? most : std::clamp<std::size_t>(2 * kept, mib, most)));
    const ByteSpan room = std::span(buffer_).subspan(kept);
    const std::size_t size = kept + (stream_ ? stream_->read(room) : sent_->read(room));
    batch_.arrival = sent_ ? sent_->arrival() : 0;
    is_closed_ = size < buffer_.size();
    rest_ = ByteView(buffer_).first(size);
}

void FrameFile::take_adjacent() {
    for (; !waiting_.empty(); waiting_ = waiting_.subspan(1)) {
        const format::FrameSpan span = waiting_.front();
        const ByteView frame = scanned_.subspan(span.offset, span.length);
        if (scan_skipped_) {
            if (span.offset > expected_ && !batch_.frames.empty()) {
                return;
            }
            batch_.follows_gap |= span.offset > expected_;
            expected_ = std::size_t{span.offset} + span.length + framer_.padding_after(frame);
        }
        batch_.frames.push_back(frame);
    }
}

FrameFile::Datagrams FrameFile::datagrams_of_board() const {
    Datagrams of_board;
    for (const auto& [number, port] : ports_) {
        // A port on which nothing fits the format is not the board's, unless nothing fits on any port.
        if (port.framed != 0 || census_.frames == 0) {
            of_board.framed += port.framed;
            of_board.malformed += port.malformed;
            of_board.malformed_bytes += port.malformed_bytes;
        }
    }
    return of_board;
}

void FrameFile::finish_capture() {
    add_loss("cut_captures", capture_->is_cut() ? 1 : 0);
    const bool counter_shows_them = format_.has_sequence() && !format_.layout().sequence->when;
    add_loss("fragment_drops", counter_shows_them ? 0 : capture_->lost_in_fragments());
    census_.is_capture = true;
    census_.is_damaged = capture_->is_damaged();
    census_.ports = capture_->ports();
    census_.warnings = capture_->warnings(census_.frames != 0);
}

void FrameFile::finish_stream() {
    if (stream_ && !stream_->flaw().empty()) {
        census_.is_damaged = true;
        census_.warnings.push_back(path_ + ": the file " + stream_->flaw());
    }
    if (const std::string flaw(framer_.header_flaw()); !flaw.empty()) {
        census_.warnings.push_back(path_ + ": it does not start with the format's 'stream_header': " + flaw);
    }
    if (census_.frames == 0) {
        census_.warnings.push_back(path_ + ": nothing in it matches the format");
    }
}

void FrameFile::add_loss(const char* kind, std::uint64_t count, LossEffect effect) {
    census_.assessment.add({"", kind, count, effect});
}

FileCensus FrameFile::finish() {
    const Datagrams of_board = datagrams_of_board();
    if (capture_) {
        finish_capture();
    } else {
        finish_stream();
    }
    tracker_.finish();
    if (const std::optional<std::string> warning = tracker_.take_rate_warning()) {
        census_.warnings.push_back(*warning);
    }
    for (const format::SourceState& source : tracker_.sources()) {
        census_.sources.push_back({"", format_.source_names(), source.counts});
        add_loss("missing", source.counts.missing);
    }
    add_loss("malformed", of_board.malformed);
    add_loss("skipped_bytes", census_.skipped_bytes);
    add_loss("interruptions", tracker_.take_interruptions());
    add_loss("no_data", census_.frames + census_.malformed + census_.skipped_bytes == 0 ? 1 : 0);
    if (format::is_wrong_format(
            {.datagrams = of_board.framed, .bytes = census_.bytes},
            {.datagrams = of_board.malformed, .bytes = of_board.malformed_bytes + census_.skipped_bytes})) {
        add_loss("wrong_format", 1, LossEffect::failed);
    }
    if (census_.is_damaged) {
        census_.assessment.quality = Quality::failed;
    }
    return census_;
}

FileCensus take_census(const std::string& path, const format::Format& format,
                       std::optional<std::uint16_t> udp_port) {
    FrameFile file(path, format, udp_port);
    while (file.next() != nullptr) {
    }
    return file.finish();
}

}  // namespace weir::recording
