#pragma once

#include <optional>
#include <unordered_map>

#include "format/format.h"

namespace weir::devices {

inline constexpr std::string_view usual_tap_address = "tcp://127.0.0.1:5556";

/// The format's `source` and `fields` entries by name. Empty for a frame that is shorter than its header.
Value decode_fields(const format::Format& format, ByteView frame);

/// "fec=2" or "station=1,thread=0", as in the metrics.
std::string source_of(const format::Format& format, ByteView frame);

/// Tells apart the sources of frames of one `origin`, such as a stream.
std::uint64_t source_key(std::uint64_t origin, const format::Format& format, ByteView frame);

/// Chooses frames at a bounded rate. Of those on offer, the source that has waited longest goes first, with
/// its newest frame. The caller keeps the chosen frame.
class Sampler {
public:
    /// `rate` is a frame or byte rate, or `max`. Throws UsageError.
    explicit Sampler(const Value& rate);

    /// Whether this frame replaces the chosen one.
    bool offer(std::uint64_t source);

    /// When the chosen frame may go; `never` without one.
    Instant due() const { return chosen_ ? next_ : never; }
    /// No frame may go before this.
    Instant next() const { return next_; }
    /// The chosen frame has gone.
    void sent(Instant time, ByteCount bytes);

private:
    std::optional<Rate> rate_;
    Instant next_{};
    std::optional<std::uint64_t> chosen_;
    std::uint64_t chosen_turn_ = 0;
    /// When each source last went, counted in frames from 1.
    std::unordered_map<std::uint64_t, std::uint64_t> turns_;
    std::uint64_t turn_ = 0;
};

}  // namespace weir::devices
