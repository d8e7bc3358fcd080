#pragma once

#include "format/table.h"

namespace weir::format {

/// An expression on the columns of a table, compiled to machine code when it is first used.
class RowCondition {
public:
    /// Throws UsageError, with the place, unless the expression fits the table.
    RowCondition(const TableInfo& table, const Value& expression);

    /// Replaces `rows` with the positions of the rows for which the expression is known and not 0.
    void select(const TableView& view, std::vector<std::uint32_t>& rows);

private:
    using Function = std::uint64_t (*)(const ColumnView* columns, std::uint64_t rows, std::uint32_t* selected,
                                       std::int64_t* status);

    std::string text_;
    Function function_ = nullptr;
};

}  // namespace weir::format
