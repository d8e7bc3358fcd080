#pragma once

#include <cstdint>

namespace weir {

/// How many frames a second holds, for a counter that restarts with each. It is learnt from where the seconds
/// end. The seconds of a triggered board end anywhere, so their length never becomes known.
class SecondLength {
public:
    /// A second ended after `end` frames, and the next frame came `skipped` whole seconds after it. Returns
    /// true if the board has changed its rate, so that the seconds before say nothing about a loss.
    bool learn(std::uint64_t end, std::uint64_t skipped);

    /// The longest second so far.
    std::uint64_t frames() const { return frames_; }
    /// Whether clearly most seconds were that long.
    bool is_known() const { return full_ >= short_ + 2; }
    /// Whether most were. That has to do at the end of a stream.
    bool is_likely() const { return full_ > short_; }

private:
    std::uint64_t frames_ = 0;
    std::uint64_t full_ = 0;
    std::uint64_t short_ = 0;
    /// Where the last second ended, and how many in a row have ended there.
    std::uint64_t last_end_ = 0;
    std::uint64_t alike_ = 0;
};

}  // namespace weir
