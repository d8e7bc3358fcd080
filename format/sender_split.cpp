// The part of SourceTracker that tells boards apart by their IP addresses, for a format without `source`.
//
// A second address may be a second board, or the same board on another interface. It opens a trial, in which
// each frame is counted twice: for the combined source that users see, and for its address alone. The way
// that explains the frames with fewer losses, repeats and restarts wins.

#include <algorithm>

#include "format/counter_judge.h"
#include "format/source_tracker.h"

namespace weir::format {
namespace {

using Stage = SenderTrial::Stage;

/// The frames that an address must send to show its own counter. One fewer suffices at the end of the stream.
constexpr std::uint64_t least_frames = 3;
/// After a new address, weigh the evidence at each of this many frames, and then at this interval.
constexpr std::uint64_t first_frames = 64;
/// After this many frames without a result, a trial reports the combined source's gaps. It ends if that
/// source explains the frames better.
constexpr std::uint64_t long_trial = 4096;

/// The frames that a way of counting cannot explain.
struct Trouble {
    Steps missing = 0;
    Steps clashes = 0;

    void add(const CounterState::Counts& counts) {
        missing += counts.missing;
        clashes += Steps{counts.repeated} + counts.resets + counts.strays;
    }
};

}  // namespace

void SourceTracker::change_sender(const IpAddress& sender) {
    sender_ = sender;
    goes_by_sender_ = format_.tells_senders_apart() && stage() != Stage::shared;
}

std::uint32_t SourceTracker::count_by_sender(ByteView frame, std::uint64_t number, WallTime arrival) {
    if (sources_.empty()) {
        admit(frame.data(), {});
    }
    SenderTrial& trial = sources_.front().trial;
    if (trial.stage == Stage::one_address && !trial.sender.empty() && trial.sender != sender_) {
        open_trial();
    }
    if (trial.sender != sender_) {
        trial.sender = sender_;
        ++trial.changes;
        touch(0);
    }
    if (trial.stage == Stage::one_address) {
        goes_by_sender_ = false;
        count_for(0, frame, number, arrival);
        return 0;
    }
    const std::size_t known = sources_.size();
    const std::uint32_t position = find_sender(frame.data());
    count_for(position, frame, number, arrival);
    if (trial.stage == Stage::split) {
        return position;
    }
    count_for(0, frame, number, arrival);
    trial.frames = sources_.size() == known ? trial.frames + 1 : 0;
    touch(0);
    if (trial.frames < first_frames || trial.frames % first_frames == 0 || position == max_sources) {
        const Evidence evidence = weigh_trial(false);
        if (evidence == Evidence::split) {
            close_trial(true);
        } else if (position == max_sources || (trial.frames >= long_trial && evidence == Evidence::shared)) {
            close_trial(false);
        } else if (trial.frames >= long_trial) {
            release_trial_gaps(false);
        }
    }
    return 0;
}

bool SourceTracker::is_one_of_several(const IpAddress& sender) const {
    if (sender.empty() || sources_.empty()) {
        return false;
    }
    const SenderTrial& trial = sources_.front().trial;
    return trial.stage == Stage::one_address ? !trial.sender.empty() && trial.sender != sender
                                             : trial.stage != Stage::shared;
}

void SourceTracker::open_trial() {
    // So far the combined source and the first address have seen the same frames.
    SourceState& both = state_of(0);
    SourceState first = both;
    first.counts.id = {both.trial.sender.words[0], both.trial.sender.words[1]};
    first.counts.flags |= SourceCounts::has_address | SourceCounts::is_on_trial;
    first.ring = both.ring + 1;
    std::copy_n(ring_of(both), CounterState::prints, ring_of(first));
    both.trial.stage = Stage::open;
    both.trial.changes = 0;
    append(first);
    touch(1);
}

SourceTracker::Evidence SourceTracker::weigh_trial(bool at_end) const {
    Trouble together;
    Trouble apart;
    std::size_t counters = 0;
    for (const SourceState& source : states()) {
        const bool is_address = &source != &sources_.front();
        (is_address ? apart : together)
            .add(CounterJudge::preview(format_.layout(), source.counter, ring_of(source)).counts);
        counters += is_address && source.counts.frames >= least_frames - (at_end ? 1 : 0) ? 1 : 0;
    }
    const Steps more_missing = together.missing - apart.missing;
    const Steps more_clashes = together.clashes - apart.clashes;
    if (more_missing + more_clashes <= 0) {
        return more_missing + more_clashes < 0 ? Evidence::shared : Evidence::none;
    }
    // One board that moves to another address may lose a few frames on the way.
    const bool take_turns = sources_.front().trial.changes >= 4;
    if (more_clashes <= 0 && more_missing <= first_frames && !take_turns) {
        return Evidence::none;
    }
    // One board that sends blocks of numbers over two links may still fill a short gap between them.
    const bool is_sure = more_clashes > 0 || more_missing > far_jump || at_end;
    return is_sure && counters >= 2 ? Evidence::split : Evidence::some_for_split;
}

void SourceTracker::close_trial(bool split) {
    release_trial_gaps(split);
    SenderTrial trial = sources_.front().trial;
    trial.stage = split ? Stage::split : Stage::shared;
    keep_only(split ? 1 : 0, split ? sources_.size() - 1 : 1);
    for (SourceState& source : sources_) {
        source.counts.flags &= ~SourceCounts::is_on_trial;
    }
    sources_.front().trial = trial;
    goes_by_sender_ = split;
}

void SourceTracker::release_trial_gaps(bool split) {
    for (Gap gap : trial_gaps_) {
        if ((gap.source != 0) == split && gaps_.size() < max_gaps) {
            gap.source -= split ? 1 : 0;
            gaps_.push_back(gap);
        }
    }
    trial_gaps_.clear();
}

}  // namespace weir::format
