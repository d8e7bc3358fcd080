#include "devices/stages/tables/sort_boards.h"

#include <algorithm>
#include <cstdlib>

namespace weir::devices {
namespace {

/// The remainder that is not negative.
__int128 floor_remainder(__int128 number, __int128 modulus) {
    if (number < -modulus || number >= modulus) {
        number %= modulus;
    }
    return number < 0 ? number + modulus : number;
}

/// Copies an integer column, and clears the flag of each row where it is unknown.
void widen_column(const format::TableView& view, std::size_t column, std::vector<std::int64_t>& numbers,
                  std::vector<std::uint8_t>& is_known) {
    const format::ColumnView values = view.columns[column];
    const std::size_t rows = view.rows;
    numbers.resize(rows);
    format::with_type(view.info->columns[column].type, [&, to = numbers.data()]<class T>(T) {
        for (std::size_t row = 0; row < rows; ++row) {
            // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 column holds numbers.
            to[row] = static_cast<std::int64_t>(values.at<T>(row));
        }
    });
    for (std::size_t row = 0; values.known != nullptr && row < rows; ++row) {
        is_known[row] = values.is_known(row) ? is_known[row] : 0;
    }
}

}  // namespace

SortStamp SortBoard::mark() const {
    const SortStamp earliest = std::min(earlier_least, least.value_or(earlier_least));
    return {earliest.epoch, std::max(earliest.time, -sort_time_limit + disorder) - disorder};
}

std::optional<std::size_t> SortBoards::find(std::size_t input, const BoardKey& key) {
    if (const auto found = places_.find({input, key}); found != places_.end()) {
        return found->second;
    }
    if (boards_.size() == most_boards) {
        return std::nullopt;
    }
    SortBoard& board = boards_.emplace_back(SortBoard{.input = input, .key = key});
    const std::vector<std::string> names =
        plan_.inputs[input].info->clock.value_or(format::TableClock{}).board;
    bool has_offset = false;
    for (std::size_t index = 0; index < plan_.rules.size(); ++index) {
        const ClockRule& rule = plan_.rules[index];
        if (rule.leader && rule.leader->matches(key, names)) {
            board.leads.push_back(index);
        } else if (rule.board.matches(key, names)) {
            if (rule.offset && !std::exchange(has_offset, true)) {
                board.offset = *rule.offset;
            }
            if (rule.leader && !board.follows) {
                board.follows = index;
            }
        }
    }
    if (!board.leads.empty()) {
        board.follows.reset();
    }
    parts_.push_back(0);
    return places_[{input, key}] = boards_.size() - 1;
}

std::optional<std::int64_t> SortBoards::expected_start(const SortInput& input, SortStamp sent) const {
    const auto first =
        std::ranges::find_if(boards_, [](const SortBoard& other) { return other.clock.steady_rows != 0; });
    if (first == boards_.end()) {
        return std::nullopt;
    }
    const BoardClock& clock = first->clock;
    const std::int64_t time = sent == SortStamp{} ? clock.first_time : sent.time;
    // The frames' arrival tells how much later this board has started, but only to within a second.
    if (static_cast<double>(input.modulus) < 2 * input.info->clock.value_or(format::TableClock{}).rate) {
        return time;
    }
    const __int128 by_arrival = clock.first_time + (__int128{arrival_} - clock.first_arrival) * plan_.units;
    return static_cast<std::int64_t>(
        std::max<__int128>(time, std::min<__int128>(by_arrival, clock.now.time)));
}

__int128 SortBoards::unwrap(SortBoard& board, __int128 ticks, SortStamp sent) {
    const SortInput& input = plan_.inputs[board.input];
    const __int128 modulus = input.modulus;
    BoardClock& clock = board.clock;
    if (clock.steady_rows == 0) {
        ticks = floor_remainder(ticks, modulus);
        // A new board is taken to be in the wrap that the others are in.
        if (const std::optional<std::int64_t> time = expected_start(input, sent)) {
            const __int128 start =
                (__int128{*time} - board.offset) * input.denominator / input.numerator - modulus / 2;
            ticks = start + floor_remainder(ticks - start, modulus);
        }
        return clock.ticks = clock.trusted_ticks = ticks;
    }
    // A pause is likelier than disorder, so a step may be three quarters of a wrap forward, and one back.
    const auto step_from = [&](__int128 from) {
        return floor_remainder(ticks - from + modulus / 4, modulus) - modulus / 4;
    };
    const auto is_small = [&](__int128 step) { return step < modulus / 64 && step > -modulus / 64; };
    if (clock.ticks != clock.trusted_ticks && is_small(step_from(clock.trusted_ticks))) {
        clock.ticks = clock.trusted_ticks;
    }
    const __int128 step = step_from(clock.ticks);
    clock.trusted_ticks = is_small(step) ? clock.ticks + step : clock.ticks;
    return clock.ticks += step;
}

std::optional<std::int64_t> SortBoards::epoch_near(const SortBoard& board, std::int64_t time,
                                                   std::int64_t within, SortStamp sent) const {
    std::optional<std::int64_t> epoch;
    for (const SortBoard& other : boards_) {
        if (&other != &board && other.clock.steady_rows != 0 && other.clock.now.epoch >= sent.epoch &&
            std::abs(other.clock.now.time - time) < within) {
            within = std::abs(other.clock.now.time - time);
            epoch = other.clock.now.epoch;
        }
    }
    return epoch;
}

bool SortBoards::follow(SortBoard& board, std::int64_t time, SortStamp sent) const {
    BoardClock& clock = board.clock;
    if (clock.steady_rows == 0) [[unlikely]] {
        clock.first_time = time;
        clock.first_arrival = arrival_;
        clock.now = {epoch_near(board, time, INT64_MAX, sent).value_or(sent.epoch), time};
    }
    const std::int64_t now = clock.now.time;
    const auto is_under_half = [&](std::int64_t small, std::int64_t large) {
        return small - board.offset < (large - board.offset) / 2;
    };
    // A shorter fall is a restart too if the hits would otherwise be late. A leap back to where the clock
    // stood shows that it was none.
    const bool is_far = std::abs(time - now) > restart_span_ ||
                        (time <= sent.time && time < now && !board.follows && is_under_half(time, now)) ||
                        (time >= clock.before_restart && is_under_half(now, clock.before_restart));
    if (!is_far) [[likely]] {
        clock.now.time = time;
        clock.far_rows = 0;
        ++clock.steady_rows;
        return false;
    }
    if (++clock.far_rows < BoardClock::confirming_rows) {
        return false;
    }
    const bool has_fallen = time < now && clock.steady_rows >= BoardClock::confirming_rows;
    const std::int64_t own_epoch = std::max(clock.now.epoch + (has_fallen ? 1 : 0), sent.epoch);
    const std::int64_t epoch = epoch_near(board, time, std::abs(time - now) / 4, sent).value_or(own_epoch);
    clock.now = {clock.now.epoch < sent.epoch && !has_fallen && time > now ? clock.now.epoch : epoch, time};
    clock.before_restart = has_fallen ? now : INT64_MAX;
    clock.steady_rows = 1;
    clock.far_rows = 0;
    return true;
}

BoardHits& SortBoards::part_of(std::size_t board, Reading& reading) {
    SortBoard* const own = &boards_[board];
    std::size_t& place = parts_[board];
    if (place >= reading.parts.size() || reading.parts[place].board != own ||
        reading.parts[place].epoch != own->clock.now.epoch) {
        place = reading.parts.size();
        reading.parts.push_back({.board = own, .epoch = own->clock.now.epoch});
    }
    return reading.parts[place];
}

SortBoards::Reading SortBoards::read(std::size_t input, std::size_t readout, const format::TableView& view,
                                     SortStamp sent, WallTime arrival) {
    arrival_ = arrival;
    const SortInput& table = plan_.inputs[input];
    const std::size_t columns = table.board_columns.size();
    numbers_.resize(std::max(numbers_.size(), columns + 1));
    is_timed_.assign(view.rows, 1);
    std::vector<std::int64_t>& all_ticks = numbers_[columns];
    if (table.stale_column) {
        widen_column(view, *table.stale_column, all_ticks, is_timed_);
        std::ranges::transform(all_ticks, is_timed_, is_timed_.begin(),
                               [](std::int64_t stale, std::uint8_t flag) { return stale == 0 ? flag : 0; });
    }
    widen_column(view, table.ticks_column, all_ticks, is_timed_);
    for (std::size_t column = 0; column < columns; ++column) {
        widen_column(view, table.board_columns[column], numbers_[column], is_timed_);
    }
    const bool is_signed = format::is_signed(view.info->columns[table.ticks_column].type);

    Reading reading;
    BoardKey key{.readout = readout};
    std::optional<std::size_t> place;
    SortBoard* board = nullptr;
    BoardHits* part = nullptr;
    for (std::uint32_t row = 0; row < view.rows; ++row) {
        if (is_timed_[row] == 0) {
            reading.untimed.push_back({.row = row});
            continue;
        }
        bool is_other = board == nullptr;
        for (std::size_t column = 0; column < columns; ++column) {
            is_other |= std::exchange(key.values[column], numbers_[column][row]) != numbers_[column][row];
        }
        if (is_other) {
            place = find(input, key);
            board = place ? &boards_[*place] : nullptr;
            part = nullptr;
        }
        std::optional<std::int64_t> time;
        if (board != nullptr) {
            const __int128 ticks =
                is_signed ? __int128{all_ticks[row]} : __int128{static_cast<std::uint64_t>(all_ticks[row])};
            time = table.time_of(table.modulus == 0 ? ticks : unwrap(*board, ticks, sent), board->offset);
        }
        if (!time || !place) {
            reading.untimed.push_back({.row = row});
            ++reading.unfit;
            continue;
        }
        const std::int64_t epoch = board->clock.now.epoch;
        if (follow(*board, *time, sent) && board->clock.now.epoch != epoch) [[unlikely]] {
            // The rows that have led up to this one belong to the new epoch too, as far as this frame has
            // them.
            std::vector<Hit> moved;
            if (const std::size_t last = parts_[*place];
                last < reading.parts.size() && reading.parts[last].board == board) {
                std::vector<Hit>& hits = reading.parts[last].hits;
                const std::size_t kept = hits.size() - std::min(hits.size(), BoardClock::confirming_rows - 1);
                moved.assign(hits.begin() + static_cast<std::ptrdiff_t>(kept), hits.end());
                hits.resize(kept);
            }
            part = &part_of(*place, reading);
            part->hits = std::move(moved);
            reading.restarted.push_back(board);
        } else if (part == nullptr) {
            part = &part_of(*place, reading);
        }
        part->hits.push_back({.time = *time, .row = row});
    }
    std::erase_if(reading.parts, [](const BoardHits& each) { return each.hits.empty(); });
    for (BoardHits& each : reading.parts) {
        each.clock = each.board->clock;
    }
    return reading;
}

void SortBoards::save(Packer& state) const {
    state.put(boards_.size());
    for (const SortBoard& board : boards_) {
        state.put(board.input);
        state.put(board.key);
        state.put(board.saved_clock);
    }
}

void SortBoards::restore(Unpacker& state) {
    for (auto left = state.get<std::size_t>(); left != 0; --left) {
        const auto input = state.get<std::size_t>();
        SortBoard& board = boards_[find(input, state.get<BoardKey>()).value_or(0)];
        board.clock = board.saved_clock = state.get<BoardClock>();
    }
}

}  // namespace weir::devices
