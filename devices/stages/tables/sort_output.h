#pragma once

#include "devices/stages/tables/sort_hits.h"
#include "format/table.h"
#include "runtime/holding_stage.h"

// How `sort` and `coincidence` make their tables from the rows of the frames that they hold.

namespace weir::devices {

/// The names by which `coincidence` knows the output of `sort`.
inline constexpr std::string_view sorted_time_column = "time";
inline constexpr std::string_view sorted_readout_column = "readout";
inline constexpr std::string_view untimed_table_name = "untimed";

/// For each column of an output table, where its values come from: the position of an input column, or one of
/// the constants.
struct ColumnMap {
    static constexpr int absent = -1;
    /// Hit::time, for a column of 64 bits.
    static constexpr int from_hit = -2;
    /// RowSource::readout, for a column of 16 bits.
    static constexpr int from_readout = -3;

    std::vector<int> origins;
};

/// The rows of one held frame.
struct RowSource {
    const format::TableView* view = nullptr;
    const ColumnMap* map = nullptr;
    std::uint16_t readout = 0;
    WallTime arrival = 0;
};

/// Frees the name of a column that a stage is about to add, by putting `board_` before it.
void make_way_for_column(format::TableInfo& table, std::string_view name);

/// Adds the columns of `more` to `table`, and widens those that both have. A column that only one has becomes
/// one that may be unknown, unless `table` had no columns. Throws UsageError at `place` if two cannot be one.
void unite_columns(format::TableInfo& table, const format::TableInfo& more, const Value& place);

/// Takes each column of `table` from the column of `input` that has its name.
ColumnMap map_columns(const format::TableInfo& table, const format::TableInfo& input);

/// The product of a stage whose rows are at most `growth` times as large as those that it gets.
runtime::Product gathered_product(const format::TableSet& set, std::span<const runtime::Upstream> upstream,
                                  std::size_t growth);

/// A value of an integer column that is no list.
__int128 whole_number_at(const format::TableView& view, std::size_t column, std::size_t row);

/// Sends the frames of one output table.
class RowGatherer {
public:
    /// `set` and `host` must outlive this.
    RowGatherer(const format::TableSet& set, std::size_t table, runtime::HoldingHost& host);

    /// Emits one frame with the rows of the first hits, and returns how many those are. That is 0 if the
    /// receivers have left no room.
    std::size_t send(std::span<const Hit> hits, std::span<const RowSource> sources);

private:
    /// One column of one source. Its type is null if the source lacks the column.
    struct Origin {
        format::ColumnView view;
        const format::ColumnInfo* info = nullptr;
    };

    std::size_t rows_for_a_frame(std::span<const Hit> hits, std::span<const RowSource> sources) const;
    void gather(std::size_t column, std::span<const Hit> hits, std::span<const RowSource> sources);
    template <class T>
    void gather_values(std::size_t column, std::span<const Hit> hits);

    runtime::HoldingHost& host_;
    std::uint16_t table_;
    format::Rows rows_;
    /// The sources of the frame that is being made, and by source the column that is being gathered.
    std::vector<std::uint32_t> used_;
    std::vector<bool> is_used_;
    std::vector<Origin> origins_;
};

}  // namespace weir::devices
