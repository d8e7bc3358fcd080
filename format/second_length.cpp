#include "format/second_length.h"

#include <algorithm>

namespace weir {
namespace {

/// So many seconds in a row of another length are a new rate.
constexpr std::uint64_t seconds_of_new_rate = 8;
/// So many seconds in a row that are short by the same number of frames are no chance loss.
constexpr std::uint64_t seconds_of_doubt = 3;
/// A board with fewer frames a second than this, which skips seconds, is most likely triggered.
constexpr std::uint64_t few_frames = 3;
/// Old seconds count only up to here, so that a change in the board shows soon.
constexpr std::uint64_t most_votes = 16;

}  // namespace

bool SecondLength::learn(std::uint64_t end, std::uint64_t skipped) {
    alike_ = end == last_end_ && skipped == 0 ? alike_ + 1 : 1;
    last_end_ = end;
    if (alike_ == seconds_of_new_rate && (end < frames_ || !is_known())) {
        frames_ = end;
        full_ = alike_;
        short_ = 0;
        return true;
    }
    if (end > frames_) {
        frames_ = end;
        short_ += full_;
        full_ = 0;
    }
    if (skipped != 0 && frames_ < few_frames) {
        ++short_;
    } else if (end == frames_) {
        ++full_;
    } else if (skipped == 0) {
        ++short_;
        full_ = alike_ >= seconds_of_doubt ? 0 : full_;
    }
    if (full_ > most_votes) {
        full_ = most_votes;
        short_ -= std::min<std::uint64_t>(short_, 1);
    } else if (short_ > most_votes) {
        short_ = most_votes;
        full_ -= std::min<std::uint64_t>(full_, 1);
    }
    return false;
}

}  // namespace weir
