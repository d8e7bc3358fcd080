#pragma once

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <vector>

#include "format/counter_state.h"
#include "format/framer.h"
#include "format/rate_check.h"

namespace weir::format {

class CounterJudge;
class InOrderCounter;

/// Counts frames by source, and those that are missing, repeated or out of order. One thread uses it.
class SourceTracker {
public:
    /// gaps() holds at most this many. Later frames are still counted.
    static constexpr std::size_t max_gaps = 4096;
    /// Each ring is padded by a cache line, so that the rings do not compete for the same cache sets.
    static constexpr std::size_t ring_stride = CounterState::prints + 16;
    static constexpr std::size_t all_prints = (max_sources + 1) * ring_stride;

    /// `prints` is empty, or has room for `all_prints` and outlives this object. After a restart, pass the
    /// same memory.
    explicit SourceTracker(const Format& format, std::span<FramePrint> prints = {});
    SourceTracker(SourceTracker&&) noexcept;
    SourceTracker& operator=(SourceTracker&&) noexcept;
    ~SourceTracker();

    /// Says where the next frames come from. An empty address changes nothing.
    void set_sender(const IpAddress& sender) {
        if (sender != sender_ && !sender.empty()) {
            change_sender(sender);
        }
    }

    /// Counts a frame that the framer found. `number` is its number in the stream.
    void count(ByteView frame, std::uint64_t number, WallTime arrival);
    /// The same for the frames in `data`, of which the first has `number`.
    void count(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number, WallTime arrival);
    /// Tracks the counter of a frame that is not part of the run, so that it is not reported as missing.
    void ignore(ByteView frame, std::uint64_t number, WallTime arrival);
    /// Call it where a recording omits the frames of a pause, so that they do not count as missing.
    void pass_pause();

    /// Updates the counts of the changed sources to what they would be if the stream ended here.
    void update();
    /// Adds to `missing_for_good` the frames that were missing at the last call and still are. Call it at
    /// regular intervals while is_unsettled().
    void settle();
    bool is_unsettled() const { return is_unsettled_; }
    /// The stream has ended, so the counts are final.
    void finish();

    /// In order of first appearance; at most max_sources + 1. Each call brings all of them up to date.
    std::span<const SourceState> sources() const;
    /// sources(), and after them the addresses of an open SenderTrial. This is what restore() needs.
    std::span<const SourceState> states() const;
    /// The part of each of states() that every frame changes.
    std::span<const SourceProgress> progress() const { return progress_; }

    /// The positions of the states that changed since forget_changes(), each once.
    std::span<const std::uint32_t> changed() const { return changed_; }
    /// The state at that position if more than its progress has changed, or else null.
    const SourceState* changed_state(std::uint32_t position) const {
        return changes_[position] == Change::state ? &sources_[position] : nullptr;
    }
    void forget_changes();

    /// The gaps seen since forget_gaps().
    std::span<const Gap> gaps() const { return gaps_; }
    void forget_gaps() { gaps_.clear(); }

    /// Whether a frame from `sender` would be counted apart from those of other addresses, at least on trial.
    /// A replay then needs its address.
    bool is_one_of_several(const IpAddress& sender) const;

    /// The gaps between scans since the last call. A gap seen by several sources counts once.
    std::uint64_t take_interruptions();

    /// Starts to compare the format's clock with arrival times. With `needs_sender`, only frames that have a
    /// sender address are used.
    void check_rate(bool needs_sender);
    /// Returns a warning for the user, once, if the clock and the arrival times disagree.
    std::optional<std::string> take_rate_warning();

    /// Resumes from another tracker's states(), as they were after update(). Call it before count().
    void restore(std::span<const SourceState> states);

private:
    enum class Change : std::uint8_t { none, progress, state };

    /// A source field, and its weight in the hash key of the whole id.
    struct KeyPart {
        Field field;
        std::uint64_t weight;
    };

    void count_in_order(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number,
                        WallTime arrival);
    /// The same without lanes, for many sources that take turns.
    template <bool is_big_endian>
    void count_mixed(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number,
                     WallTime arrival);
    /// Returns the position of the frame's source.
    std::uint32_t count_one(ByteView frame, std::uint64_t number, WallTime arrival);
    void count_for(std::uint32_t position, ByteView frame, std::uint64_t number, WallTime arrival);
    /// count_for(), for a caller that knows `has_unusual_counter_`.
    template <bool is_unusual>
    void count_as(std::uint32_t position, ByteView frame, std::uint64_t number, WallTime arrival);
    /// The general loop, for frames that the two faster ones do not suit.
    template <bool is_unusual>
    void count_each(ByteView data, std::span<const FrameSpan> frames, std::uint64_t number, WallTime arrival);
    /// Moves a source on by one position, and keeps the print of the frame there.
    void advance(SourceProgress& source, FramePrint print);
    void follow(std::uint32_t position, ByteView frame, std::uint64_t number, Ticks counter);
    /// For a frame that has an unusual counter. A source's first such frame starts its counts.
    void follow_unusual(std::uint32_t position, ByteView frame, std::uint64_t number);
    /// Whether all the frames have the counter, as the fast paths assume.
    bool all_have_counter(ByteView data, std::span<const FrameSpan> frames) const;

    std::uint32_t find(const std::byte* frame);
    std::uint32_t find_sender(const std::byte* frame);
    std::uint32_t admit(const std::byte* frame, const SourceCounts& identity);
    bool same_id(const std::byte* frame, const SourceCounts& counts) const;
    void append(const SourceState& source);
    /// Puts a source into the hash table.
    void enter(std::uint32_t position);
    /// Drops all but `count` sources from position `first` on.
    void keep_only(std::size_t first, std::size_t count);
    [[gnu::always_inline]] void touch(std::uint32_t position, Change change = Change::state) {
        if (changes_[position] == Change::none) {
            changed_.push_back(position);
        }
        changes_[position] = std::max(changes_[position], change);
    }
    FramePrint* ring_of(const auto& source) const { return prints_ + source.ring * ring_stride; }
    /// Brings a state and its ring up to date with its progress.
    SourceState& state_of(std::uint32_t position) const;
    /// After a judge has worked, reload() must bring the progress up to date with the state.
    CounterJudge judge_of(std::uint32_t position);
    void reload(std::uint32_t position);
    void show(SourceState& source, const CounterState::Counts& counts);

    // These tell boards apart by their IP addresses, and are defined in sender_split.cpp.
    void change_sender(const IpAddress& sender);
    std::uint32_t count_by_sender(ByteView frame, std::uint64_t number, WallTime arrival);
    void open_trial();
    enum class Evidence { shared, none, some_for_split, split };
    Evidence weigh_trial(bool at_end) const;
    void close_trial(bool split);
    void release_trial_gaps(bool split);
    SenderTrial::Stage stage() const {
        return sources_.empty() ? SenderTrial::Stage::one_address : sources_[0].trial.stage;
    }

    Format format_;
    FramePrinter printer_;
    /// Null if the format does not suit it.
    std::unique_ptr<InOrderCounter> in_order_;
    /// Whether only some frames have the counter, or the clock stands in for it.
    bool has_unusual_counter_;
    std::vector<KeyPart> key_parts_;
    /// Whether the id fits 64 bits, so that equal keys mean equal ids.
    bool key_is_exact_ = true;
    /// A hash table with linear probing, of positions in `sources_`.
    std::vector<std::uint16_t> table_;
    std::vector<std::uint64_t> keys_;
    /// What a state shares with its progress is out of date, until state_of() is called.
    mutable std::vector<SourceState> sources_;
    std::vector<SourceProgress> progress_;
    std::vector<Change> changes_;
    std::vector<std::uint32_t> changed_;
    std::vector<Gap> gaps_;

    /// From calloc(), which touches no page until it is used.
    std::unique_ptr<FramePrint, decltype(&std::free)> own_prints_{nullptr, &std::free};
    FramePrint* prints_;
    bool is_ignoring_ = false;
    bool is_unsettled_ = false;
    std::uint64_t interruptions_ = 0;
    std::uint64_t interruptions_taken_ = 0;

    IpAddress sender_;
    /// Whether the next frame must go through count_by_sender().
    bool goes_by_sender_ = false;
    /// The gaps that an open trial has seen, for both of its outcomes.
    std::vector<Gap> trial_gaps_;

    std::optional<RateCheck> rate_check_;
    bool rate_needs_sender_ = false;
};

}  // namespace weir::format
