#pragma once

#include <vector>

#include "cli/emit/outlet.h"
#include "format/framer.h"
#include "readout/plan.h"

namespace weir::cli::emit {

/// Takes a simulated board's pieces, and sends them as the real board would have: a datagram as it is, a
/// frame with its padding, and a stream either as it is or as one datagram for each frame.
class OutletIntake final : public readout::Intake {
public:
    /// What the kernel has taken.
    struct Totals {
        std::uint64_t frames = 0;
        std::uint64_t bytes = 0;
        std::uint64_t datagrams = 0;
        /// Bytes of a stream that are in no frame. They have no datagram to go in, but TCP carries them.
        std::uint64_t stray_bytes = 0;
    };

    /// Throws UsageError if the plan's data is known not to suit the outlet.
    OutletIntake(const readout::ReadoutPlan& plan, Outlet& outlet, std::uint64_t frame_limit);

    /// Sends what has been gathered.
    void flush();
    const Totals& totals() const { return totals_; }

    ByteSpan room(std::size_t /*least*/) override { return ByteSpan(stream_).subspan(filled_); }
    ByteSpan borrow() override { return {}; }
    void give_back(ByteSpan /*slot*/) override {}
    /// Throws Error for a frame that no datagram can hold.
    void deliver(std::span<const readout::Piece> pieces) override;
    void mark(const runtime::DriverCursor& /*mark*/) override {}
    Progress progress() const override { return {}; }
    void publish() override { flush(); }
    std::uint64_t wanted() const override { return limit_ - std::min(limit_, taken_); }
    std::uint64_t numbered() const override { return taken_; }
    std::uint64_t completed() const override { return taken_; }
    ByteSpan pool() const override { return {}; }
    std::size_t slot_size() const override { return stream_.size(); }

private:
    void take_stream(ByteView data);
    void scan(format::Ending ending);
    void take_whole(const readout::Piece& piece);
    /// `frame`'s length with its padding.
    std::size_t stride_of(ByteView frame) const;
    /// Gathers one unit: `data`, and zeroes up to `size`.
    void add(ByteView data, std::size_t size, std::size_t frames);

    const format::Format& format_;
    Outlet& outlet_;
    std::size_t datagram_limit_;
    std::uint64_t limit_;
    std::uint64_t taken_ = 0;
    Totals totals_;

    /// Its first `filled_` bytes are not framed yet.
    std::vector<std::byte> stream_;
    std::size_t filled_ = 0;
    format::Framer framer_;
    std::vector<format::FrameSpan> found_;

    /// The gathered units: their bytes, and for each its end and its number of frames.
    std::vector<std::byte> bytes_;
    std::vector<std::size_t> ends_;
    std::vector<std::size_t> frames_;
};

}  // namespace weir::cli::emit
