#pragma once

#include <optional>
#include <string>
#include <vector>

#include "format/format.h"

// Tables of typed columns: what they hold, their rows in memory, and the frames in which they travel and are
// stored. docs/reference/layouts.md gives the bytes of such a frame.

namespace weir::format {

enum class ColumnType : std::uint8_t { u8, u16, u32, u64, i8, i16, i32, i64, f32, f64 };

constexpr bool is_float(ColumnType type) {
    return type >= ColumnType::f32;
}

constexpr bool is_signed(ColumnType type) {
    return type >= ColumnType::i8;
}

constexpr std::size_t size_of(ColumnType type) {
    return type == ColumnType::f32   ? 4
           : type == ColumnType::f64 ? 8
                                     : std::size_t{1} << (static_cast<unsigned>(type) % 4);
}

/// As numpy names it: "uint16", "float32".
std::string_view to_text(ColumnType type);

/// Calls `use` with a zero of the type's C++ type.
template <class Use>
decltype(auto) with_type(ColumnType type, Use&& use) {
    switch (type) {
        case ColumnType::u8:
            return use(std::uint8_t{});
        case ColumnType::u16:
            return use(std::uint16_t{});
        case ColumnType::u32:
            return use(std::uint32_t{});
        case ColumnType::u64:
            return use(std::uint64_t{});
        case ColumnType::i8:
            return use(std::int8_t{});
        case ColumnType::i16:
            return use(std::int16_t{});
        case ColumnType::i32:
            return use(std::int32_t{});
        case ColumnType::i64:
            return use(std::int64_t{});
        case ColumnType::f32:
            return use(float{});
        default:
            return use(double{});
    }
}

struct ColumnInfo {
    std::string name;
    ColumnType type = ColumnType::u8;
    /// Each row holds any number of values, as a waveform does.
    bool is_list = false;
    bool may_be_unknown = false;
    /// If there are any, the value is an index into these names.
    std::vector<std::string> labels;

    bool operator==(const ColumnInfo&) const = default;
};

/// Says when each row of a table happened.
struct TableClock {
    /// An integer column.
    std::string column;
    /// Ticks a second.
    double rate = 0;
    /// Where the column wraps to 0, or 0 if it does not.
    std::uint64_t modulus = 0;
    /// The columns that tell the boards of one readout apart.
    std::vector<std::string> board;

    bool operator==(const TableClock&) const = default;
};

/// The column that is 1 in a row whose values rest on state from before a loss.
inline constexpr std::string_view stale_column = "stale";

struct TableInfo {
    std::string name;
    std::vector<ColumnInfo> columns;
    std::optional<TableClock> clock;

    /// The position of a column.
    std::optional<std::size_t> find(std::string_view column) const;
    bool operator==(const TableInfo&) const = default;
};

/// One column of some rows. It owns nothing, and its memory may have any alignment.
struct ColumnView {
    /// Of a list column: the values of all rows, end to end. An unknown value is 0, and an unknown list
    /// empty.
    const std::byte* values = nullptr;
    /// A byte for each row, which is 0 where the value is unknown. Null unless ColumnInfo::may_be_unknown.
    const std::byte* known = nullptr;
    /// Of a list column: for each row and once more, the 32-bit position in `values` at which a list starts.
    const std::byte* starts = nullptr;

    bool is_known(std::size_t row) const { return known == nullptr || known[row] != std::byte{0}; }
    std::uint32_t start(std::size_t row) const { return load<std::uint32_t>(starts + 4 * row); }

    template <class T>
    T at(std::size_t position) const {
        return load<T>(values + position * sizeof(T));
    }
};

/// Some rows of a table.
struct TableView {
    const TableInfo* info = nullptr;
    std::size_t rows = 0;
    std::vector<ColumnView> columns;

    /// Leaves out the first `count` rows.
    void drop_front(std::size_t count);
};

/// Rows in memory of their own. It allocates only to grow, and keeps its memory when it is cleared.
class Rows {
public:
    struct Column {
        std::vector<std::byte> values;
        std::vector<std::byte> known;
        std::vector<std::uint32_t> starts;
    };

    /// `info` must outlive this.
    explicit Rows(const TableInfo& info);

    const TableInfo& info() const { return *view_.info; }
    std::size_t size() const { return view_.rows; }
    std::size_t capacity() const { return capacity_; }
    /// It is valid until the next change.
    const TableView& view() const { return view_; }
    void clear() { view_.rows = 0; }

    /// Appends the `chosen` rows of a table with the same columns, in that order.
    void append(const TableView& from, std::span<const std::uint32_t> chosen);

    // To write rows in place: reserve room, fill the columns, and then call set_size().
    void reserve(std::size_t rows);
    /// Makes room for that many values in all the lists of one column together.
    void reserve_values(std::size_t column, std::size_t values);
    Column& column(std::size_t index) { return columns_[index]; }
    void set_size(std::size_t rows) { view_.rows = rows; }

private:
    void refresh_view();

    std::vector<Column> columns_;
    std::size_t capacity_ = 0;
    TableView view_;
};

/// What the frames of a stream of tables hold. It is the key `stored_tables` of their format.
struct TableSet {
    std::vector<TableInfo> tables;
    /// The readouts from which the rows come.
    std::vector<std::string> readouts;

    bool operator==(const TableSet&) const = default;
};

/// The start of a table frame. Its columns follow.
struct TableHead {
    static constexpr std::uint32_t expected_magic = 0x42415457;

    std::uint32_t magic = expected_magic;
    std::uint32_t length = 0;
    std::uint32_t rows = 0;
    /// Positions in TableSet::tables and TableSet::readouts.
    std::uint16_t table = 0;
    std::uint16_t readout = 0;
};
static_assert(sizeof(TableHead) == 16 && offsetof(TableHead, table) == 12);

/// The format of a stream of table frames. Format::stored_tables() gives `set` back.
Format table_format(const TableSet& set);

/// Reads the key `stored_tables` of a format, and writes it in its canonical form. Throws UsageError.
TableSet read_table_set(const Value& given);
Value to_value(const TableSet& set);

/// The bytes of a frame with the first `rows` rows.
ByteCount table_frame_size(const TableView& view, std::size_t rows);

/// How many of the first rows fit a frame of `longest` bytes.
std::size_t rows_that_fit(const TableView& view, ByteCount longest);

/// Writes the first `head.rows` rows, and sets the length. `out` has table_frame_size() bytes.
void write_table_frame(ByteSpan out, TableHead head, const TableView& view);

/// Makes `view` show the rows of a frame, and returns its head. Returns nothing if the frame does not fit
/// `set`, so a view never points outside its frame.
std::optional<TableHead> read_table_frame(ByteView frame, const TableSet& set, TableView& view);

}  // namespace weir::format
