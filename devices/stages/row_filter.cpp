#include "devices/stages/row_filter.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/error.h"
#include "core/text.h"
#include "runtime/hit_counter.h"

namespace weir::devices {
namespace {

/// An unsigned number that has the same order as the values of a column. A NaN is outside every range.
template <class T>
std::uint64_t rank_of(T value) {
    constexpr std::uint64_t top = std::uint64_t{1} << 63U;
    if constexpr (std::is_floating_point_v<T>) {
        // The addition turns -0 into 0.
        const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(value) + 0.0);
        return (bits & top) != 0 ? ~bits : bits | top;
    } else {
        return static_cast<std::uint64_t>(value) ^ (std::is_signed_v<T> ? top : 0);
    }
}

/// The ranks of the values of type T in the range, or nothing if there are none.
template <class T>
std::optional<ValueRange> ranks_in(const GivenRange& range) {
    using Limits = std::numeric_limits<T>;
    if constexpr (std::is_floating_point_v<T>) {
        const auto nearest = [](long double bound) {
            return bound > Limits::max()      ? Limits::infinity()
                   : bound < Limits::lowest() ? -Limits::infinity()
                                              : static_cast<T>(bound);
        };
        return ValueRange{rank_of(nearest(range.min)), rank_of(nearest(range.max))};
    } else {
        const long double min = std::max<long double>(std::ceil(range.min), Limits::lowest());
        const long double max = std::min<long double>(std::floor(range.max), Limits::max());
        if (min > max) {
            return std::nullopt;
        }
        return ValueRange{rank_of(static_cast<T>(min)), rank_of(static_cast<T>(max))};
    }
}

/// Reads a label of the column, or a number. A whole number keeps all its 64 bits.
long double read_column_value(const Value& given, const format::ColumnInfo& column) {
    const std::string text = given.as_text();
    if (!column.labels.empty()) {
        const auto label = std::ranges::find(column.labels, text);
        if (label == column.labels.end()) {
            const std::vector<std::string_view> labels(column.labels.begin(), column.labels.end());
            given.fail(fmt::format("the column {} has no value {}{}", in_quotes(column.name),
                                   given.describe(), suggestion(text, labels)));
        }
        return static_cast<long double>(label - column.labels.begin());
    }
    const bool is_negative = text.starts_with('-');
    Value size(text.substr(is_negative ? 1 : 0));
    size.set_place(given.place());
    long double number = 0;
    try {
        number = static_cast<long double>(size.as_count());
    } catch (const UsageError&) {
        number = size.as_number();
    }
    return is_negative ? -number : number;
}

Condition read_column_condition(const Value::Entry& entry, const format::ColumnInfo& column) {
    if (column.is_list) {
        entry.key_place.fail(fmt::format(
            "the column '{0}' is a list: cut on it with an expression, as in 'where: max({0}) > 100'",
            column.name));
    }
    std::vector<ValueRange> ranges;
    for (const GivenRange& range :
         read_ranges(entry, "keep", [&](const Value& given) { return read_column_value(given, column); })) {
        if (const auto ranks =
                format::with_type(column.type, [&]<class T>(T) { return ranks_in<T>(range); })) {
            ranges.push_back(*ranks);
        }
    }
    if (ranges.empty()) {
        entry.value.fail(fmt::format("'keep.{}' would keep nothing: no {} has such a value", entry.key,
                                     to_text(column.type)));
    }
    return Condition::of(entry.key, std::move(ranges));
}

/// The position of the entry with that name. Throws UsageError at `place`, starting with `absence`.
template <class Info>
std::size_t position_by_name(const std::vector<Info>& entries, const std::string& name, const Place& place,
                             std::string_view absence) {
    const auto found = std::ranges::find(entries, name, &Info::name);
    if (found == entries.end()) {
        std::vector<std::string_view> names(entries.size());
        std::ranges::transform(entries, names.begin(), &Info::name);
        place.fail(fmt::format("{} {}{}", absence, in_quotes(name), suggestion(name, names)));
    }
    return static_cast<std::size_t>(found - entries.begin());
}

std::size_t filtered_table(const Value& options, const format::TableSet& set) {
    const Value& given = options["table"];
    return given.is_null()
               ? position_by_name(set.tables, "hits", options.place(),
                                  "name a 'table' to cut on, since its input has no table")
               : position_by_name(set.tables, given.as_text(), given.place(), "its input has no table");
}

}  // namespace

RowFilter::RowFilter(const Value& options, const format::Format& format)
    : format_(format),
      table_(filtered_table(options, *format_.stored_tables())),
      kept_(format_.stored_tables()->tables[table_]) {
    const format::TableInfo& table = kept_.info();
    for (const Value::Entry& entry : condition_entries(options, "keep")) {
        const std::size_t column =
            position_by_name(table.columns, entry.key, entry.key_place,
                             fmt::format("the table {} has no column", in_quotes(table.name)));
        keep_.push_back({column, read_column_condition(entry, table.columns[column])});
    }
    if (!options["where"].is_null()) {
        where_.emplace(table, options["where"]);
    }
}

void RowFilter::start(NamedCounters& counters) {
    if (!runtime::is_table_of_hits(kept_.info(), format_.stored_tables()->tables)) {
        cut_rows_ =
            &counters.get("cut_rows", "Rows that were cut from a table other than the hits, resends too.");
    }
    if (where_) {
        where_->select(format::Rows(kept_.info()).view(), selected_);
    }
}

void RowFilter::select() {
    if (where_) {
        where_->select(view_, selected_);
    } else {
        selected_.resize(view_.rows);
        std::iota(selected_.begin(), selected_.end(), 0U);
    }
    for (const ColumnCondition& keep : keep_) {
        const format::ColumnView column = view_.columns[keep.column];
        format::with_type(view_.info->columns[keep.column].type, [&]<class T>(T) {
            std::size_t count = 0;
            for (const std::uint32_t row : selected_) {
                selected_[count] = row;
                count += keep.condition.allows(rank_of(column.at<T>(row))) && column.is_known(row) ? 1 : 0;
            }
            selected_.resize(count);
        });
    }
}

void RowFilter::apply(ByteView frame, std::uint32_t index, runtime::Verdict& verdict) {
    std::optional<format::TableHead> head = format::read_table_frame(frame, *format_.stored_tables(), view_);
    if (!head) {
        verdict.mark_corrupt();
        return;
    }
    if (head->table == table_) {
        select();
    }
    if (head->table != table_ || selected_.size() == view_.rows) {
        verdict.keep(index);
        return;
    }
    if (cut_rows_ != nullptr) {
        cut_rows_->add(view_.rows - selected_.size());
    }
    kept_.clear();
    kept_.append(view_, selected_);
    head->rows = static_cast<std::uint32_t>(kept_.size());
    format::write_table_frame(verdict.replace(index, format::table_frame_size(kept_.view(), kept_.size())),
                              *head, kept_.view());
}

}  // namespace weir::devices
