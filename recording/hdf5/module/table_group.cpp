#include "recording/hdf5/module/table_group.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "core/options/make_value.h"

namespace weir::recording::hdf5 {
namespace {

Id column_type(format::ColumnType type) {
    const char kind = format::is_float(type) ? 'f' : format::is_signed(type) ? 'i' : 'u';
    return numpy_type(fmt::format("<{}{}", kind, format::size_of(type)));
}

/// A dataset of values that is made only once it has a whole chunk, or at the end. So a small table gets
/// small chunks, and the shape can change for free until then.
class LateDataset {
public:
    LateDataset(hid_t group, std::string name, Id type)
        : group_(group), name_(std::move(name)), type_(std::move(type)) {}

    /// Gives it a second axis of this length. Call it before the first append(), which then takes whole rows.
    void set_width(hsize_t width) { row_ = {width}; }

    /// Takes the second axis away again, and keeps the values.
    void flatten() {
        row_.clear();
        if (!dataset_) {
            return;
        }
        // An open dataset outlives its name, and the file uses its room again once it is closed.
        const std::unique_ptr<Dataset> wide = std::move(dataset_);
        wide->flush();
        check(H5Ldelete(group_, name_.c_str(), H5P_DEFAULT));
        std::vector<std::byte> chunk;
        for (std::uint64_t row = 0; row < wide->rows(); row += chunk.size() / wide->row_size()) {
            wide->read_chunk(row, chunk);
            append(chunk);
        }
    }

    void append(ByteView values) {
        if (!dataset_ && held_.size() + values.size() >= mib) {
            create(UINT64_MAX);
        }
        if (dataset_) {
            dataset_->append(values);
        } else {
            held_.insert(held_.end(), values.begin(), values.end());
        }
    }

    hid_t finish() {
        if (!dataset_) {
            create(held_.size() / H5Tget_size(type_) / (row_.empty() ? 1 : row_.front()));
        }
        dataset_->flush();
        return dataset_->id();
    }

private:
    void create(std::uint64_t expected_rows) {
        dataset_ = std::make_unique<Dataset>(group_, name_, type_, expected_rows, row_);
        dataset_->append(std::exchange(held_, {}));
    }

    hid_t group_;
    std::string name_;
    Id type_;
    std::vector<hsize_t> row_;
    std::vector<std::byte> held_;
    std::unique_ptr<Dataset> dataset_;
};

}  // namespace

class TableGroup::Column {
public:
    Column(hid_t group, const format::ColumnInfo& info)
        : group_(group), info_(info), values_(group, link_name(info.name), column_type(info.type)) {
        if (info.may_be_unknown) {
            unknown_.emplace(group, link_name(info.name) + ".unknown", flag_type());
        }
    }

    void append(const format::ColumnView& column, std::size_t rows) {
        const std::size_t size = format::size_of(info_.type);
        if (info_.is_list) {
            follow_lengths(column, rows);
            values_.append(
                {column.values + column.start(0) * size, (column.start(rows) - column.start(0)) * size});
        } else {
            values_.append({column.values, rows * size});
        }
        if (unknown_) {
            flags_.resize(rows);
            std::transform(column.known, column.known + rows, flags_.begin(),
                           [](std::byte known) { return static_cast<std::byte>(known == std::byte{0}); });
            unknown_->append(flags_);
        }
        rows_ += rows;
    }

    void finish() {
        if (info_.is_list && rows_ == 0) {
            start_offsets();
        }
        const hid_t values = values_.finish();
        if (!info_.labels.empty()) {
            set_text(values, "labels", to_json(list_of(info_.labels)));
        }
        if (unknown_) {
            unknown_->finish();
        }
        if (offsets_) {
            offsets_->finish();
        }
    }

private:
    /// Lists are rows of a matrix until one has another length than the first.
    void follow_lengths(const format::ColumnView& column, std::size_t rows) {
        if (rows_ == 0) {
            width_ = column.start(1) - column.start(0);
            values_.set_width(width_);
        }
        for (std::size_t row = 0; row < rows && !offsets_; ++row) {
            if (width_ == 0 || column.start(row + 1) - column.start(row) != width_) {
                start_offsets();
            }
        }
        for (std::size_t row = 0; row < rows && offsets_; ++row) {
            end_ += column.start(row + 1) - column.start(row);
            offsets_->append(bytes_of(end_));
        }
    }

    void start_offsets() {
        values_.flatten();
        offsets_.emplace(group_, link_name(info_.name) + ".offsets", numpy_type("<u8"));
        for (std::uint64_t row = 0; row <= rows_; ++row) {
            end_ = row * width_;
            offsets_->append(bytes_of(end_));
        }
    }

    hid_t group_;
    format::ColumnInfo info_;
    LateDataset values_;
    std::optional<LateDataset> unknown_;
    std::optional<LateDataset> offsets_;
    std::vector<std::byte> flags_;
    std::uint64_t rows_ = 0;
    /// The length of the first list, and the last offset.
    std::uint64_t width_ = 0;
    std::uint64_t end_ = 0;
};

TableGroup::TableGroup(hid_t parent, const std::string& name, const format::TableInfo& table)
    : group_(make_group(parent, name)) {
    Value names = Value::list();
    for (const format::ColumnInfo& column : table.columns) {
        columns_.push_back(std::make_unique<Column>(group_, column));
        names.push(column.name);
    }
    set_text(group_, "table", table.name);
    set_text(group_, "columns", to_json(names));
    if (table.clock) {
        set_text(group_, "clock", table.clock->column);
        set_number(group_, "rate", table.clock->rate);
    }
}

TableGroup::~TableGroup() = default;

void TableGroup::append(const format::TableView& rows) {
    for (std::size_t index = 0; index < columns_.size() && rows.rows != 0; ++index) {
        columns_[index]->append(rows.columns[index], rows.rows);
    }
    rows_ += rows.rows;
}

void TableGroup::finish() {
    for (const std::unique_ptr<Column>& column : columns_) {
        column->finish();
    }
    set_count(group_, "rows", rows_);
}

}  // namespace weir::recording::hdf5
