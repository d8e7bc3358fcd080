#pragma once

#include <optional>
#include <string>

#include "core/clock.h"
#include "format/format.h"

namespace weir::format {

/// Compares the `rate` of a format's clock with the arrival times of one source's frames. It fits a line
/// through a stretch of frames, and draws a conclusion only if the fit is good. A backlog or a clock jump is
/// therefore not mistaken for a wrong rate.
class RateCheck {
public:
    explicit RateCheck(const Timestamp& stamp) : stamp_(stamp) {}

    bool wants_frames() const { return !is_done_; }
    /// `frame` points to at least the format's header. `source` is the index of its source.
    void observe(std::uint32_t source, const std::byte* frame, WallTime arrival);
    /// Decides from the frames so far, because no more will come.
    void finish();

    /// Returns a warning for the user, once, if the clock's rate is wrong.
    std::optional<std::string> take_warning();

private:
    /// The sums of a least-squares fit, in seconds since the first frame of the stretch.
    struct Stretch {
        double frames = 0;
        double clock = 0;
        double arrival = 0;
        double clock_squared = 0;
        double arrival_squared = 0;
        double product = 0;
    };

    /// Ignores a result that is more than `most_factor` times too fast or too slow.
    void judge(double most_factor);

    Timestamp stamp_;
    std::uint32_t source_ = 0;
    /// The frames of other sources since the last of this one.
    std::uint64_t others_ = 0;
    Stretch sums_;
    WallTime first_arrival_ = 0;
    WallTime last_arrival_ = 0;
    std::uint64_t last_ticks_ = 0;
    double clock_ = 0;
    /// How long this stretch lasts, in seconds. Each is twice as long as the one before.
    double length_ = 1;
    bool is_done_ = false;
    std::optional<double> wrong_rate_;
};

}  // namespace weir::format
