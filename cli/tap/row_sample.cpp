#include "cli/tap/row_sample.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "core/options/units.h"
#include "monitoring/summary.h"

namespace weir::cli {
namespace {

/// A line of text shows this many values of a list. JSON has them all.
constexpr std::size_t listed_values = 6;

enum class Notation { text, json };

std::string value_text(const format::ColumnInfo& info, const format::ColumnView& column, std::size_t position,
                       Notation notation) {
    return format::with_type(info.type, [&]<class T>(T) -> std::string {
        const T value = column.at<T>(position);
        if constexpr (std::is_floating_point_v<T>) {
            if (notation == Notation::json) {
                return std::isfinite(value) ? fmt::format("{}", double{value}) : "null";
            }
        } else if (const auto label = static_cast<std::make_unsigned_t<T>>(value);
                   label < info.labels.size()) {
            return notation == Notation::json ? to_json(info.labels[label]) : info.labels[label];
        }
        return fmt::format("{}", value);
    });
}

std::string cell_text(const format::ColumnInfo& info, const format::ColumnView& column, std::size_t row,
                      Notation notation) {
    const bool is_json = notation == Notation::json;
    if (!column.is_known(row)) {
        return is_json ? "null" : "unknown";
    }
    if (!info.is_list) {
        return value_text(info, column, row, notation);
    }
    const std::size_t count = column.start(row + 1) - column.start(row);
    const std::size_t shown = is_json ? count : std::min(count, listed_values);
    std::string text = "[";
    for (std::size_t index = 0; index < shown; ++index) {
        text += index == 0 ? "" : is_json ? "," : " ";
        text += value_text(info, column, column.start(row) + index, notation);
    }
    return text + (shown < count ? fmt::format(" ... {} in all]", count_text(count)) : "]");
}

std::string row_text(const format::TableView& view, std::size_t row, Notation notation) {
    std::vector<std::string> cells;
    for (std::size_t index = 0; index < view.columns.size(); ++index) {
        const format::ColumnInfo& info = view.info->columns[index];
        cells.push_back((notation == Notation::json ? to_json(info.name) + ":" : info.name + "=") +
                        cell_text(info, view.columns[index], row, notation));
    }
    return fmt::format("{}", fmt::join(cells, notation == Notation::json ? "," : "  "));
}

}  // namespace

void RowSample::clear() {
    is_taken_ = false;
    tables_.clear();
    cause_.clear();
}

void RowSample::take(recording::RowReader& reader, const recording::RecordedFrame& frame) {
    clear();
    is_taken_ = true;
    const std::uint64_t undecoded = reader.undecoded().frames;
    reader.read(
        {&frame, 1}, [this](std::size_t /*table*/, std::size_t /*readout*/, const format::TableView& rows) {
            std::vector<std::uint32_t> first(std::min(rows.rows, most_));
            std::iota(first.begin(), first.end(), 0);
            tables_.emplace_back(Table{format::Rows(*rows.info), rows.rows}).first.append(rows, first);
        });
    if (reader.undecoded().frames != undecoded) {
        cause_ = reader.undecoded().cause;
    }
}

std::string RowSample::text() const {
    std::string text;
    const auto add_line = [&text](const std::string& line) {
        text += monitoring::without_controls(line) + "\n";
    };
    for (const Table& table : tables_) {
        add_line(fmt::format("  {}: {} row{}", table.first.info().name, count_text(table.rows),
                             table.rows == 1 ? "" : "s"));
        for (std::size_t row = 0; row < table.first.size(); ++row) {
            add_line("    " + row_text(table.first.view(), row, Notation::text));
        }
    }
    if (!cause_.empty()) {
        add_line("  cannot be decoded: " + cause_);
    }
    return text;
}

// A Value has no negative whole numbers, so this writes the JSON itself.
std::string RowSample::json_members() const {
    if (!is_taken_) {
        return {};
    }
    std::vector<std::string> tables;
    for (const Table& table : tables_) {
        std::vector<std::string> rows;
        for (std::size_t row = 0; row < table.first.size(); ++row) {
            rows.push_back("{" + row_text(table.first.view(), row, Notation::json) + "}");
        }
        tables.push_back(fmt::format(R"({}:{{"rows":{},"first":[{}]}})", to_json(table.first.info().name),
                                     table.rows, fmt::join(rows, ",")));
    }
    return fmt::format(R"(,"tables":{{{}}},"undecoded":{})", fmt::join(tables, ","),
                       cause_.empty() ? "null" : to_json(cause_));
}

}  // namespace weir::cli
