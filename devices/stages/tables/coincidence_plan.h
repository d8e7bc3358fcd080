#pragma once

#include "devices/stages/tables/sort_plan.h"

namespace weir::devices {

/// What the keys of a `coincidence` and the tables that reach it come to.
struct CoincidencePlan {
    /// Throws UsageError with the place. `upstream` must outlive this.
    CoincidencePlan(const Value& options, std::span<const runtime::Upstream> upstream);

    const format::TableSet* input = nullptr;
    format::TableSet output;
    /// The table that is grouped, and its column `time`.
    std::size_t table = 0;
    std::size_t time_column = 0;
    /// It is there if there are several readouts.
    std::optional<std::size_t> readout_column;
    ColumnMap kept_map;
    std::int64_t window = 0;
    std::vector<format::RowCondition> required;
    std::vector<std::size_t> distinct;

private:
    void find_input(const Value& options, std::span<const runtime::Upstream> upstream);
    std::size_t whole_column(const std::string& name, const Value& place) const;
    /// The column `readout` holds positions, so this puts them in place of quoted names.
    Value with_readout_numbers(const Value& expression) const;
    /// Writes an item of `require` as an expression.
    Value condition_of(const Value& source) const;
};

}  // namespace weir::devices
