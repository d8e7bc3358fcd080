#include "format/table.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "core/options/options.h"
#include "core/options/yaml.h"
#include "format/layout.h"

namespace weir::format {
namespace {

constexpr std::array<std::string_view, 10> column_type_names = {
    "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64", "float32", "float64"};

/// Each array of a table frame starts at a multiple of this.
constexpr std::size_t array_alignment = 8;

std::vector<std::string> texts_of(const Value& list) {
    std::vector<std::string> texts;
    for (const Value& item : list.items()) {
        texts.push_back(item.as_text());
    }
    return texts;
}

Value list_of_texts(const std::vector<std::string>& texts) {
    Value list = Value::list();
    for (const std::string& text : texts) {
        list.push(text);
    }
    return list;
}

ColumnInfo read_column_info(const Value& given) {
    const std::string type = given["type"].as_text();
    const auto* found = std::ranges::find(column_type_names, type);
    if (found == column_type_names.end()) {
        given.fail(
            fmt::format("a column cannot have the type '{}'{}", type, suggestion(type, column_type_names)));
    }
    return {.name = given["name"].as_text(),
            .type = static_cast<ColumnType>(found - column_type_names.begin()),
            .is_list = given.has("list") && given["list"].as_flag(),
            .may_be_unknown = given.has("unknown") && given["unknown"].as_flag(),
            .labels = texts_of(given["labels"])};
}

Value column_value(const ColumnInfo& column) {
    Value value;
    value.set("name", column.name);
    value.set("type", to_text(column.type));
    if (column.is_list) {
        value.set("list", true);
    }
    if (column.may_be_unknown) {
        value.set("unknown", true);
    }
    if (!column.labels.empty()) {
        value.set("labels", list_of_texts(column.labels));
    }
    return value;
}

/// The values that the first `rows` rows have in a column.
std::size_t value_count(const ColumnInfo& info, const ColumnView& column, std::size_t rows) {
    return info.is_list ? column.start(rows) - column.start(0) : rows;
}

/// Copies an array into a frame with its padding, and returns the end of that.
std::byte* put_array(std::byte* to, const std::byte* from, std::size_t size) {
    const std::size_t padded = round_up(size, array_alignment);
    std::fill(std::copy_n(from, size, to), to + padded, std::byte{0});
    return to + padded;
}

}  // namespace

std::string_view to_text(ColumnType type) {
    return column_type_names.at(static_cast<std::size_t>(type));
}

std::optional<std::size_t> TableInfo::find(std::string_view column) const {
    const auto found = std::ranges::find(columns, column, &ColumnInfo::name);
    return found == columns.end() ? std::nullopt : std::optional<std::size_t>(found - columns.begin());
}

void TableView::drop_front(std::size_t count) {
    rows -= count;
    for (std::size_t index = 0; index < columns.size(); ++index) {
        ColumnView& column = columns[index];
        if (column.starts != nullptr) {
            column.starts += 4 * count;
        } else {
            column.values += size_of(info->columns[index].type) * count;
        }
        column.known += column.known != nullptr ? count : 0;
    }
}

Rows::Rows(const TableInfo& info) : columns_(info.columns.size()), view_{.info = &info} {
    view_.columns.resize(columns_.size());
    reserve(1);
}

void Rows::reserve(std::size_t rows) {
    if (rows <= capacity_) {
        return;
    }
    capacity_ = std::max(rows, capacity_ + capacity_ / 2);
    for (std::size_t index = 0; index < columns_.size(); ++index) {
        const ColumnInfo& column = info().columns[index];
        if (column.is_list) {
            columns_[index].starts.resize(capacity_ + 1);
        } else {
            columns_[index].values.resize(capacity_ * size_of(column.type));
        }
        columns_[index].known.resize(column.may_be_unknown ? capacity_ : 0);
    }
    refresh_view();
}

void Rows::reserve_values(std::size_t column, std::size_t values) {
    std::vector<std::byte>& memory = columns_[column].values;
    if (const std::size_t size = values * size_of(info().columns[column].type); size > memory.size()) {
        memory.resize(std::max(size, round_up(memory.size() + memory.size() / 2, 8)));
        refresh_view();
    }
}

void Rows::refresh_view() {
    for (std::size_t index = 0; index < columns_.size(); ++index) {
        const Column& column = columns_[index];
        view_.columns[index] = {column.values.data(), column.known.data(),
                                reinterpret_cast<const std::byte*>(column.starts.data())};
    }
}

void Rows::append(const TableView& from, std::span<const std::uint32_t> chosen) {
    reserve(size() + chosen.size());
    for (std::size_t index = 0; index < columns_.size(); ++index) {
        const ColumnInfo& type = info().columns[index];
        const ColumnView source = from.columns[index];
        Column& column = columns_[index];
        if (type.may_be_unknown) {
            std::ranges::transform(chosen, column.known.data() + size(),
                                   [source](std::uint32_t row) { return source.known[row]; });
        }
        if (!type.is_list) {
            with_type(type.type, [&]<class T>(T) {
                std::ranges::transform(chosen, reinterpret_cast<T*>(column.values.data()) + size(),
                                       [source](std::uint32_t row) { return source.at<T>(row); });
            });
            continue;
        }
        const std::size_t width = size_of(type.type);
        std::uint32_t* start = column.starts.data() + size();
        for (const std::uint32_t row : chosen) {
            const std::uint32_t count = source.start(row + 1) - source.start(row);
            reserve_values(index, std::size_t{start[0]} + count);
            std::copy_n(source.values + source.start(row) * width, count * width,
                        column.values.data() + start[0] * width);
            start[1] = start[0] + count;
            ++start;
        }
    }
    view_.rows += chosen.size();
}

Format table_format(const TableSet& set) {
    Value description = parse_yaml(R"(
byte_order: little
header: 16
magic: {offset: 0, text: WTAB}
length: {offset: 4, size: 4}
max_length: 1 GiB
fields: {rows: {offset: 8, size: 4}, table: {offset: 12, size: 2}, readout: {offset: 14, size: 2}}
)",
                                   "the format of tables");
    description.set("stored_tables", to_value(set));
    return Format::parse(description);
}

TableSet read_table_set(const Value& given) {
    TableSet set{.readouts = texts_of(given["readouts"])};
    for (const Value& item : given["tables"].items()) {
        TableInfo& table = set.tables.emplace_back(TableInfo{.name = item["name"].as_text()});
        for (const Value& column : item["columns"].items()) {
            table.columns.push_back(read_column_info(column));
        }
        if (table.columns.empty()) {
            item.fail("a table needs 'columns'");
        }
        if (const Value& clock = item["clock"]; !clock.is_null()) {
            table.clock = {clock["column"].as_text(), clock["rate"].as_number(), clock["modulus"].as_count(),
                           texts_of(clock["board"])};
        }
    }
    return set;
}

Value to_value(const TableSet& set) {
    Value tables = Value::list();
    for (const TableInfo& table : set.tables) {
        Value& item = tables.push(Value::map());
        item.set("name", table.name);
        Value& columns = item.set("columns", Value::list());
        for (const ColumnInfo& column : table.columns) {
            columns.push(column_value(column));
        }
        if (table.clock) {
            Value& clock = item.set("clock", Value::map());
            clock.set("column", table.clock->column);
            clock.set("rate", table.clock->rate);
            clock.set("modulus", table.clock->modulus);
            clock.set("board", list_of_texts(table.clock->board));
        }
    }
    Value value;
    value.set("tables", std::move(tables));
    value.set("readouts", list_of_texts(set.readouts));
    return value;
}

ByteCount table_frame_size(const TableView& view, std::size_t rows) {
    ByteCount size = sizeof(TableHead);
    for (std::size_t index = 0; index < view.columns.size(); ++index) {
        const ColumnInfo& info = view.info->columns[index];
        size += round_up(info.is_list ? 4 * (rows + 1) : 0, array_alignment) +
                round_up(value_count(info, view.columns[index], rows) * size_of(info.type), array_alignment) +
                round_up(info.may_be_unknown ? rows : 0, array_alignment);
    }
    return size;
}

std::size_t rows_that_fit(const TableView& view, ByteCount longest) {
    if (table_frame_size(view, view.rows) <= longest) {
        return view.rows;
    }
    std::size_t fitting = 0;
    for (std::size_t too_many = view.rows; too_many - fitting > 1;) {
        const std::size_t middle = (fitting + too_many) / 2;
        (table_frame_size(view, middle) <= longest ? fitting : too_many) = middle;
    }
    return fitting;
}

void write_table_frame(ByteSpan out, TableHead head, const TableView& view) {
    head.length = static_cast<std::uint32_t>(out.size());
    store(out.data(), head);
    std::byte* to = out.data() + sizeof head;
    for (std::size_t index = 0; index < view.columns.size(); ++index) {
        const ColumnInfo& info = view.info->columns[index];
        const ColumnView& column = view.columns[index];
        const std::uint32_t first = info.is_list ? column.start(0) : 0;
        if (info.is_list) {
            const std::size_t count = round_up(head.rows + 1, array_alignment / 4);
            for (std::size_t row = 0; row < count; ++row, to += 4) {
                store<std::uint32_t>(to, row <= head.rows ? column.start(row) - first : 0);
            }
        }
        const std::size_t width = size_of(info.type);
        to = put_array(to, column.values + first * width, value_count(info, column, head.rows) * width);
        to = put_array(to, column.known, info.may_be_unknown ? head.rows : 0);
    }
}

std::optional<TableHead> read_table_frame(ByteView frame, const TableSet& set, TableView& view) {
    if (frame.size() < sizeof(TableHead)) {
        return std::nullopt;
    }
    const auto head = load<TableHead>(frame.data());
    if (head.magic != TableHead::expected_magic || head.length != frame.size() ||
        head.table >= set.tables.size() || head.readout >= std::max<std::size_t>(set.readouts.size(), 1)) {
        return std::nullopt;
    }
    view.info = &set.tables[head.table];
    view.rows = head.rows;
    view.columns.clear();
    ByteCount end = sizeof head;
    const auto take = [&](ByteCount size) {
        const ByteCount start = std::exchange(end, end + round_up(size, array_alignment));
        return end <= frame.size() ? frame.data() + start : nullptr;
    };
    for (const ColumnInfo& info : view.info->columns) {
        ColumnView& column = view.columns.emplace_back();
        if (info.is_list) {
            column.starts = take(4 * (view.rows + 1));
            if (column.starts == nullptr || column.start(0) != 0) {
                return std::nullopt;
            }
            for (std::size_t row = 0; row < view.rows; ++row) {
                if (column.start(row) > column.start(row + 1)) {
                    return std::nullopt;
                }
            }
        }
        column.values = take(value_count(info, column, view.rows) * size_of(info.type));
        column.known = info.may_be_unknown ? take(view.rows) : nullptr;
    }
    return end == frame.size() ? std::optional(head) : std::nullopt;
}

}  // namespace weir::format
