#include "devices/stages/tables/sort_output.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace weir::devices {
namespace {

/// A frame ends with the row that takes it past this size.
constexpr ByteCount gathered_frame_size = 256 * kib;

format::ColumnType wider_column_type(format::ColumnType one, format::ColumnType other) {
    using format::ColumnType;
    if (one > other) {
        std::swap(one, other);
    }
    if (format::is_float(other)) {
        return one == other || format::size_of(one) <= 2 ? other : ColumnType::f64;
    }
    if (format::is_signed(one) == format::is_signed(other)) {
        return other;
    }
    return std::max(other, one == ColumnType::u8    ? ColumnType::i16
                           : one == ColumnType::u16 ? ColumnType::i32
                                                    : ColumnType::i64);
}

}  // namespace

void make_way_for_column(format::TableInfo& table, std::string_view name) {
    if (const std::optional<std::size_t> column = table.find(name)) {
        const std::string renamed = fmt::format("board_{}", name);
        make_way_for_column(table, renamed);
        table.columns[*column].name = renamed;
    }
}

void unite_columns(format::TableInfo& table, const format::TableInfo& more, const Value& place) {
    const bool is_first = table.columns.empty();
    for (format::ColumnInfo& column : table.columns) {
        column.may_be_unknown |= !more.find(column.name);
    }
    for (const format::ColumnInfo& added : more.columns) {
        const std::optional<std::size_t> found = table.find(added.name);
        if (!found) {
            table.columns.emplace_back(added).may_be_unknown |= !is_first;
            continue;
        }
        format::ColumnInfo& column = table.columns[*found];
        if (column.is_list != added.is_list || column.labels != added.labels) {
            place.fail(fmt::format(
                "its inputs disagree on the column {} of the table {}: {}", in_quotes(added.name),
                in_quotes(table.name),
                column.is_list != added.is_list ? "only some have a list there" : "its labels differ"));
        }
        const format::ColumnType type = wider_column_type(column.type, added.type);
        // No type holds both the largest unsigned numbers and negative ones.
        const bool may_not_fit =
            type == format::ColumnType::i64 && std::min(column.type, added.type) == format::ColumnType::u64;
        column.may_be_unknown |= added.may_be_unknown || may_not_fit;
        column.type = type;
    }
}

ColumnMap map_columns(const format::TableInfo& table, const format::TableInfo& input) {
    ColumnMap map;
    for (const format::ColumnInfo& column : table.columns) {
        const std::optional<std::size_t> found = input.find(column.name);
        map.origins.push_back(found ? static_cast<int>(*found) : ColumnMap::absent);
    }
    return map;
}

runtime::Product gathered_product(const format::TableSet& set, std::span<const runtime::Upstream> upstream,
                                  std::size_t growth) {
    ByteCount longest = 0;
    for (const runtime::Upstream& source : upstream) {
        longest = std::max(longest, std::min(source.slot_size, source.format.longest()));
    }
    return {.kind = runtime::Product::Kind::derived,
            .format = format::table_format(set),
            .longest = std::min(growth * longest + 2 * gathered_frame_size, gib)};
}

__int128 whole_number_at(const format::TableView& view, std::size_t column, std::size_t row) {
    return format::with_type(view.info->columns[column].type, [&]<class T>(T) {
        return static_cast<__int128>(view.columns[column].at<T>(row));
    });
}

RowGatherer::RowGatherer(const format::TableSet& set, std::size_t table, runtime::HoldingHost& host)
    : host_(host), table_(static_cast<std::uint16_t>(table)), rows_(set.tables[table]) {}

std::size_t RowGatherer::rows_for_a_frame(std::span<const Hit> hits,
                                          std::span<const RowSource> sources) const {
    const std::vector<format::ColumnInfo>& columns = rows_.info().columns;
    ByteCount row_size = 0;
    for (const format::ColumnInfo& column : columns) {
        row_size += (column.is_list ? 4 : format::size_of(column.type)) + (column.may_be_unknown ? 1 : 0);
    }
    if (std::ranges::none_of(columns, &format::ColumnInfo::is_list)) {
        return std::min<std::size_t>(hits.size(), gathered_frame_size / std::max<ByteCount>(row_size, 1) + 1);
    }
    std::size_t count = 0;
    for (ByteCount size = 0; count < hits.size() && size < gathered_frame_size; ++count) {
        const Hit& hit = hits[count];
        const RowSource& source = sources[hit.source];
        size += row_size;
        for (std::size_t column = 0; column < columns.size(); ++column) {
            if (const int origin = source.map->origins[column]; columns[column].is_list && origin >= 0) {
                const format::ColumnView& list = source.view->columns[static_cast<std::size_t>(origin)];
                size +=
                    (list.start(hit.row + 1) - list.start(hit.row)) * format::size_of(columns[column].type);
            }
        }
    }
    return count;
}

std::size_t RowGatherer::send(std::span<const Hit> hits, std::span<const RowSource> sources) {
    hits = hits.first(rows_for_a_frame(hits, sources));
    is_used_.resize(std::max(is_used_.size(), sources.size()));
    origins_.resize(is_used_.size());
    used_.clear();
    for (const Hit& hit : hits) {
        if (!is_used_[hit.source]) {
            is_used_[hit.source] = true;
            used_.push_back(hit.source);
        }
    }
    WallTime arrival = 0;
    for (const std::uint32_t source : used_) {
        is_used_[source] = false;
        arrival = std::max(arrival, sources[source].arrival);
    }
    rows_.reserve(hits.size());
    for (std::size_t column = 0; column < rows_.info().columns.size(); ++column) {
        gather(column, hits, sources);
    }
    rows_.set_size(hits.size());
    const ByteSpan frame = host_.emit(format::table_frame_size(rows_.view(), hits.size()), arrival);
    if (frame.empty()) {
        return 0;
    }
    format::write_table_frame(frame, {.rows = static_cast<std::uint32_t>(hits.size()), .table = table_},
                              rows_.view());
    return hits.size();
}

void RowGatherer::gather(std::size_t column, std::span<const Hit> hits, std::span<const RowSource> sources) {
    std::byte* const values = rows_.column(column).values.data();
    const int kind = sources[used_.front()].map->origins[column];
    if (kind == ColumnMap::from_hit) {
        std::ranges::transform(hits, reinterpret_cast<std::int64_t*>(values), &Hit::time);
        return;
    }
    if (kind == ColumnMap::from_readout) {
        std::ranges::transform(hits, reinterpret_cast<std::uint16_t*>(values),
                               [sources](const Hit& hit) { return sources[hit.source].readout; });
        return;
    }
    for (const std::uint32_t index : used_) {
        const RowSource& source = sources[index];
        const int origin = source.map->origins[column];
        const auto from = static_cast<std::size_t>(origin);
        origins_[index] =
            origin < 0 ? Origin{} : Origin{source.view->columns[from], &source.view->info->columns[from]};
    }
    format::with_type(rows_.info().columns[column].type, [&]<class T>(T) { gather_values<T>(column, hits); });
}

template <class T>
void RowGatherer::gather_values(std::size_t column, std::span<const Hit> hits) {
    const format::ColumnInfo& info = rows_.info().columns[column];
    format::Rows::Column& out = rows_.column(column);
    const Origin* const origins = origins_.data();
    if (info.may_be_unknown) {
        std::ranges::transform(hits, out.known.data(), [origins](const Hit& hit) {
            const Origin& origin = origins[hit.source];
            return static_cast<std::byte>(origin.info != nullptr && origin.view.is_known(hit.row));
        });
    }
    const auto is_alike = [&](std::uint32_t source) {
        return origins[source].info != nullptr && origins[source].info->type == info.type;
    };
    if (!info.is_list && std::ranges::all_of(used_, is_alike)) {
        std::ranges::transform(hits, reinterpret_cast<T*>(out.values.data()), [origins](const Hit& hit) {
            return origins[hit.source].view.template at<T>(hit.row);
        });
        return;
    }
    std::size_t filled = 0;
    for (std::size_t row = 0; row < hits.size(); ++row) {
        const Origin& origin = origins[hits[row].source];
        std::size_t first = hits[row].row;
        std::size_t count = 1;
        if (info.is_list) {
            first = origin.info != nullptr ? origin.view.start(hits[row].row) : 0;
            count = origin.info != nullptr ? origin.view.start(hits[row].row + 1) - first : 0;
            rows_.reserve_values(column, filled + count);
            out.starts[row + 1] = static_cast<std::uint32_t>(filled + count);
        }
        T* const to = reinterpret_cast<T*>(out.values.data()) + std::exchange(filled, filled + count);
        if (origin.info == nullptr) {
            std::fill_n(to, count, T{});
            continue;
        }
        if (origin.info->type == info.type) {
            std::copy_n(origin.view.values + first * sizeof(T), count * sizeof(T),
                        reinterpret_cast<std::byte*>(to));
            continue;
        }
        format::with_type(origin.info->type, [&]<class From>(From) {
            for (std::size_t index = 0; index < count; ++index) {
                // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 column holds numbers.
                to[index] = static_cast<T>(origin.view.template at<From>(first + index));
            }
        });
        if (info.type == format::ColumnType::i64 && origin.info->type == format::ColumnType::u64 &&
            std::any_of(to, to + count, [](T value) { return static_cast<std::int64_t>(value) < 0; })) {
            std::fill_n(to, count, T{});
            out.known[row] = std::byte{0};
        }
    }
}

}  // namespace weir::devices
