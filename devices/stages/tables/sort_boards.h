#pragma once

#include <deque>
#include <map>

#include "devices/stages/tables/sort_sync.h"

namespace weir::devices {

/// What a board's rows so far say about its clock.
struct BoardClock {
    /// The ticks of the last row, with the wraps added. If that row was far from the one before, it may be
    /// garbage, and `trusted_ticks` are those of the one before.
    __int128 ticks = 0;
    __int128 trusted_ticks = 0;
    /// The time of the first row, and when its frame arrived.
    std::int64_t first_time = 0;
    WallTime first_arrival = 0;
    /// The last time that was near the one before it, or that enough rows have confirmed.
    SortStamp now;
    /// Where the clock stood when it last restarted.
    std::int64_t before_restart = INT64_MAX;
    /// The rows since the clock last jumped, or 0 before the first; and the rows in a row that were far off.
    std::uint64_t steady_rows = 0;
    std::uint64_t far_rows = 0;

    /// This many rows in a row confirm a jump.
    static constexpr std::uint64_t confirming_rows = 8;
};

/// One board in one input table.
struct SortBoard {
    std::size_t input = 0;
    BoardKey key;
    std::int64_t offset = 0;
    /// The rule under which it follows another board, and those under which it is followed.
    std::optional<std::size_t> follows;
    std::vector<std::size_t> leads;
    /// After the newest frame that the stage holds, and before the oldest.
    BoardClock clock;
    BoardClock saved_clock;

    // The rest says how far its hits have come. It is not saved, so a successor waits afresh.
    Instant heard{};
    Instant period_start{};
    /// The earliest time in the current period of `delay`, and in the period before it.
    std::optional<SortStamp> least;
    SortStamp earlier_least;
    /// HeldPart::own_settled of the last frame.
    SortStamp recent;
    /// How much its hits have been seen to lie before those of two periods ago.
    std::int64_t disorder = 0;

    /// No hit before this is expected any more.
    SortStamp mark() const;
};

/// The hits of one board and one epoch in one frame.
struct BoardHits {
    SortBoard* board = nullptr;
    std::int64_t epoch = 0;
    /// The board's clock at the end of the frame.
    BoardClock clock;
    /// In the order of their rows, on the board's clock with its offset. Hit::source is not set.
    std::vector<Hit> hits;
};

/// Works out the board and the time of each row.
///
/// The result depends only on the frames and their order, and on the `sent` that came with each. So a
/// successor gets the same times from SortBoard::saved_clock and the frames that are still held.
class SortBoards {
public:
    static constexpr std::size_t most_boards = 4096;

    struct Reading {
        std::vector<BoardHits> parts;
        /// The rows whose time is unknown or stale, or does not fit.
        std::vector<Hit> untimed;
        /// The boards whose clocks have restarted in this frame.
        std::vector<const SortBoard*> restarted;
        /// The rows among `untimed` that have a time, but one beyond the limits of the stage.
        std::uint64_t unfit = 0;
    };

    /// A clock that goes back by more than `restart_span` has restarted. `plan` must outlive this.
    SortBoards(const SortPlan& plan, std::int64_t restart_span) : plan_(plan), restart_span_(restart_span) {}

    /// `sent` is how far the hits of the table had gone out when the frame first came.
    Reading read(std::size_t input, std::size_t readout, const format::TableView& view, SortStamp sent,
                 WallTime arrival);

    std::deque<SortBoard>& all() { return boards_; }

    void save(Packer& state) const;
    void restore(Unpacker& state);

private:
    /// Returns the board's position, or nothing if there are too many.
    std::optional<std::size_t> find(std::size_t input, const BoardKey& key);
    /// The time near which a new board with a clock that wraps is taken to start, or nothing for the first.
    std::optional<std::int64_t> expected_start(const SortInput& input, SortStamp sent) const;
    __int128 unwrap(SortBoard& board, __int128 ticks, SortStamp sent);
    /// Returns true if the row has confirmed a jump.
    bool follow(SortBoard& board, std::int64_t time, SortStamp sent) const;
    /// The epoch of the other board whose time is nearest, if that is nearer than `within`.
    std::optional<std::int64_t> epoch_near(const SortBoard& board, std::int64_t time, std::int64_t within,
                                           SortStamp sent) const;
    BoardHits& part_of(std::size_t board, Reading& reading);

    const SortPlan& plan_;
    std::int64_t restart_span_;
    /// Of the current frame.
    WallTime arrival_ = 0;
    std::deque<SortBoard> boards_;
    std::map<std::pair<std::size_t, BoardKey>, std::size_t> places_;
    /// By board, the position of its last part in the current frame, if it has one there.
    std::vector<std::size_t> parts_;
    /// The ticks, the board columns and the flags of the current frame, widened.
    std::vector<std::vector<std::int64_t>> numbers_;
    std::vector<std::uint8_t> is_timed_;
};

}  // namespace weir::devices
