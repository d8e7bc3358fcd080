#pragma once

#include <memory>
#include <string>
#include <vector>

#include "format/table.h"
#include "recording/hdf5/module/objects.h"

namespace weir::recording::hdf5 {

/// A group with a dataset for each column of a table, as docs/guide/hdf5.md describes it. It takes the rows
/// as they come, needs to know nothing of them beforehand, and holds about 2 MiB of each dataset.
class TableGroup {
public:
    TableGroup(hid_t parent, const std::string& name, const format::TableInfo& table);
    ~TableGroup();

    hid_t id() const { return group_; }

    /// The rows have the table's columns.
    void append(const format::TableView& rows);
    /// Writes what it still holds. No rows may follow.
    void finish();

private:
    class Column;

    Id group_;
    std::vector<std::unique_ptr<Column>> columns_;
    std::uint64_t rows_ = 0;
};

}  // namespace weir::recording::hdf5
