#pragma once

#include <optional>
#include <vector>

#include "devices/stages/conditions.h"
#include "format/decode/row_condition.h"

namespace weir::devices {

/// A filter's `keep` and `where`, bound to one table of a stream of tables.
class RowFilter {
public:
    /// `format` has stored tables. Throws UsageError, with the place, unless the options fit them.
    RowFilter(const Value& options, const format::Format& format);

    /// Call it before the first frame. It compiles `where`, and adds a counter if the rows are no hits.
    void start(NamedCounters& counters);

    /// Keeps the frame with the rows that pass. A frame that loses all its rows stays too, so that no stage
    /// downstream waits for its number.
    void apply(ByteView frame, std::uint32_t index, runtime::Verdict& verdict);

private:
    /// The condition's ranges are those of rank_of() the values.
    struct ColumnCondition {
        std::size_t column;
        Condition condition;
    };

    void select();

    format::Format format_;
    std::size_t table_;
    std::vector<ColumnCondition> keep_;
    std::optional<format::RowCondition> where_;
    format::TableView view_;
    std::vector<std::uint32_t> selected_;
    format::Rows kept_;
    /// Null for a table of hits, which the ledger counts.
    Counter* cut_rows_ = nullptr;
};

}  // namespace weir::devices
