#include "cli/emit/outlet_intake.h"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.h"
#include "core/options/units.h"
#include "format/layout.h"

namespace weir::cli::emit {
namespace {

constexpr std::size_t batch_bytes = 256 * kib;
constexpr std::size_t frames_per_scan = 256;

std::size_t longest_frame(const readout::ReadoutPlan& plan) {
    return std::max(plan.longest, std::min(plan.format.longest(), 16 * mib));
}

std::string too_long(std::size_t size, std::size_t limit) {
    return fmt::format("a frame of {} bytes does not fit a UDP datagram, which holds {}: send it --to tcp://",
                       count_text(size), count_text(limit));
}

}  // namespace

OutletIntake::OutletIntake(const readout::ReadoutPlan& plan, Outlet& outlet, std::uint64_t frame_limit)
    : format_(plan.format),
      outlet_(outlet),
      datagram_limit_(outlet.datagram_limit()),
      limit_(frame_limit),
      stream_(longest_frame(plan) + plan.needs.room),
      framer_(plan.format, longest_frame(plan)) {
    if (datagram_limit_ == 0) {
        return;
    }
    if (plan.needs.gives_stream && format_.length() == format::Format::Length::any) {
        throw UsageError(
            "a raw stream has no datagrams: say with --format where its frames end, or send it --to tcp://");
    }
    const ByteCount known =
        format_.length() == format::Format::Length::fixed ? format_.longest() : plan.needs.longest;
    if (known > datagram_limit_) {
        throw UsageError(too_long(known, datagram_limit_));
    }
}

void OutletIntake::deliver(std::span<const readout::Piece> pieces) {
    for (const readout::Piece& piece : pieces) {
        if (piece.kind == readout::Piece::Kind::bytes || piece.kind == readout::Piece::Kind::transfer_end) {
            take_stream(piece.data);
            continue;
        }
        if (filled_ != 0 || framer_.state() != 0) {
            scan(format::Ending::closed);
        }
        if (wanted() != 0) {
            take_whole(piece);
        }
    }
}

void OutletIntake::take_whole(const readout::Piece& piece) {
    if (piece.kind == readout::Piece::Kind::interruption) {
        flush();
        outlet_.disconnect();
    } else if (piece.kind == readout::Piece::Kind::frame && framer_.is_frame(piece.data)) {
        add(piece.data, stride_of(piece.data), 1);
    } else if (piece.kind == readout::Piece::Kind::datagram && framer_.split(piece.data, found_)) {
        add(piece.data, piece.data.size(), found_.size());
    } else if (piece.kind == readout::Piece::Kind::skipped && datagram_limit_ != 0) {
        totals_.stray_bytes += piece.data.size();
    } else if (piece.kind != readout::Piece::Kind::stream_end &&
               piece.kind != readout::Piece::Kind::padding) {
        add(piece.data, piece.data.size(), 0);
    }
}

void OutletIntake::take_stream(ByteView data) {
    while (!data.empty() && wanted() != 0) {
        const ByteSpan free = room(1);
        const std::size_t size = std::min(free.size(), data.size());
        if (data.data() != free.data()) {
            std::memcpy(free.data(), data.data(), size);
        }
        filled_ += size;
        data = data.subspan(size);
        scan(format::Ending::open);
    }
}

void OutletIntake::scan(format::Ending ending) {
    ByteView rest = ByteView(stream_).first(filled_);
    for (bool more = true; more && wanted() != 0;) {
        found_.resize(std::min<std::uint64_t>(frames_per_scan, wanted()));
        const format::Framer::Scan result = framer_.scan(rest, ending, found_);
        std::size_t done = 0;
        for (const format::FrameSpan& span : std::span(found_).first(result.frames)) {
            const ByteView frame = rest.subspan(span.offset, span.length);
            if (datagram_limit_ != 0) {
                const std::size_t stride = stride_of(frame);
                add(rest.subspan(span.offset, std::min(stride, rest.size() - span.offset)), stride, 1);
            } else {
                const std::size_t size = span.offset + span.length - done;
                add(rest.subspan(done, size), size, 1);
                done += size;
            }
        }
        if (datagram_limit_ == 0 && done < result.consumed) {
            add(rest.subspan(done, result.consumed - done), result.consumed - done, 0);
        }
        totals_.stray_bytes += result.skipped + result.too_large_bytes;
        rest = rest.subspan(result.consumed);
        more = result.frames == found_.size();
    }
    filled_ = wanted() == 0 ? 0 : rest.size();
    std::memmove(stream_.data(), rest.data(), filled_);
}

std::size_t OutletIntake::stride_of(ByteView frame) const {
    const std::optional<format::LengthRule>& stride = format_.layout().stride;
    return stride ? stride->read(frame.data()) : frame.size();
}

void OutletIntake::add(ByteView data, std::size_t size, std::size_t frames) {
    if (datagram_limit_ != 0 && size > datagram_limit_) {
        flush();
        throw Error(too_long(size, datagram_limit_));
    }
    bytes_.insert(bytes_.end(), data.begin(), data.end());
    bytes_.resize(bytes_.size() + size - data.size());
    ends_.push_back(bytes_.size());
    frames_.push_back(frames);
    taken_ += frames;
    if (bytes_.size() >= batch_bytes) {
        flush();
    }
}

void OutletIntake::flush() {
    const std::size_t sent = ends_.empty() ? 0 : outlet_.send(bytes_, ends_);
    for (const std::size_t frames : std::span(frames_).first(sent)) {
        totals_.frames += frames;
    }
    totals_.bytes += sent == 0 ? 0 : ends_[sent - 1];
    totals_.datagrams += datagram_limit_ == 0 ? 0 : sent;
    if (sent < ends_.size()) {
        // The InterruptibleWait has ended, and nothing may follow a unit that was cut.
        limit_ = 0;
        outlet_.disconnect();
    }
    bytes_.clear();
    ends_.clear();
    frames_.clear();
}

}  // namespace weir::cli::emit
