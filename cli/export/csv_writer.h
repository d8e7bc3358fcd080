#pragma once

#include <string>
#include <vector>

#include "cli/export/output_file.h"
#include "format/table.h"

namespace weir::cli {

/// Writes one table as CSV, as docs/guide/tables.md describes it.
class CsvWriter {
public:
    /// Writes the header line. `output` must outlive this.
    CsvWriter(const format::TableInfo& table, OutputFile& output);

    /// The rows have the table's columns.
    void write(const format::TableView& rows);

private:
    struct Column {
        format::ColumnType type;
        bool is_list;
        /// Each is a whole cell, with its quotes.
        std::vector<std::string> labels;
    };

    // These take the end of the text so far, and return its new end.
    char* put_list(char* out, format::ColumnType type, const format::ColumnView& column, std::size_t row);
    char* flush(char* out);

    OutputFile& output_;
    std::vector<Column> columns_;
    /// Behind the text that is flushed at once, it has room for a row without its lists.
    std::vector<char> buffer_;
};

}  // namespace weir::cli
