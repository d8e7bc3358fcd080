#pragma once

#include <array>

#include "devices/stages/tables/sort_output.h"
#include "format/decode/row_condition.h"

// What the keys of a `sort` and the tables that reach it come to.

namespace weir::devices {

/// Times stay within this distance of 0, so that the difference of two fits 64 bits.
inline constexpr std::int64_t sort_time_limit = (std::int64_t{1} << 62U) - 1;

/// Tells a board from all others, and orders the hits of equal time.
struct BoardKey {
    static constexpr std::size_t most_columns = 8;

    /// A position in TableSet::readouts of the output.
    std::uint64_t readout = 0;
    /// The values of the table's board columns.
    std::array<std::int64_t, most_columns> values{};

    auto operator<=>(const BoardKey&) const = default;  // NOLINT(modernize-use-nullptr)
};

/// Chooses rows or boards, as `left` or `{readout: left, fec: 2}` does.
struct SourceChoice {
    /// Throws UsageError with the place.
    SourceChoice(const Value& given, const std::vector<std::string>& readouts);

    std::optional<std::size_t> readout;
    std::vector<std::pair<std::string, std::int64_t>> columns;

    /// `names` are the board columns that `board` has the values of.
    bool matches(const BoardKey& board, std::span<const std::string> names) const;
};

/// One item of the key `clocks`.
struct ClockRule {
    SourceChoice board;
    std::optional<std::int64_t> offset;
    std::optional<SourceChoice> leader;
    std::int64_t jitter = 0;
};

/// One table of one stage upstream.
struct SortInput {
    /// The rows that are the sync pulse, on a board that follows under a rule and on the board that leads.
    struct Pulses {
        std::optional<format::RowCondition> own;
        std::optional<format::RowCondition> leader;
    };

    const format::TableInfo* info = nullptr;
    /// For each readout of the input, its position in the output's.
    std::vector<std::uint16_t> readouts;

    /// The output table of the rows that are not sorted.
    std::size_t bypass_table = 0;
    ColumnMap bypass_map;

    // The rest is set only if the table has a clock.
    std::size_t sorted_table = 0;
    ColumnMap sorted_map;
    std::size_t ticks_column = 0;
    std::optional<std::size_t> stale_column;
    std::vector<std::size_t> board_columns;
    /// A tick is numerator / denominator of the unit of `time`.
    std::int64_t numerator = 1;
    std::int64_t denominator = 1;
    /// Where the ticks wrap, or 0.
    std::uint64_t modulus = 0;
    /// By rule.
    std::vector<Pulses> pulses;

    /// Rounds down. Returns nothing beyond sort_time_limit.
    std::optional<std::int64_t> time_of(__int128 ticks, std::int64_t offset) const;
};

struct SortPlan {
    /// Throws UsageError with the place. `upstream` must outlive this.
    SortPlan(const Value& options, std::span<const runtime::Upstream> upstream);

    format::TableSet output;
    /// The units of `time` in a nanosecond: 1 or 1,000.
    std::int64_t units = 1;
    /// The tables of all stages upstream, and where those of each stage start.
    std::vector<SortInput> inputs;
    std::vector<std::size_t> first_inputs;
    std::vector<ClockRule> rules;
    /// How many times larger a list can get when the columns are united.
    std::size_t growth = 1;

    /// A time of the configuration, which may have a sign, in the unit of `time`.
    std::int64_t read_span(const Value& given) const;
    /// For messages: "'left' (fec 2)".
    std::string board_text(const BoardKey& board, const SortInput& input) const;

private:
    void add_input(const format::TableSet& set, const format::TableInfo& table, const Value& options);
    void unite_tables(const Value& options);
    std::size_t output_table(const std::string& name);
    bool can_choose(const SourceChoice& choice, const SortInput& input) const;
    SourceChoice read_board(const Value& given) const;
    void read_rule(const Value& given);
};

/// The keys of an item of `clocks`.
std::vector<Option> clock_rule_options();

/// Reads a time that may have a sign, and may be in `ps`. Rounds towards 0 to that many `units` a nanosecond.
std::int64_t read_signed_span(const Value& given, std::int64_t units);

}  // namespace weir::devices
