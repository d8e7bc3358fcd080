#include "cli/export/csv_writer.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <utility>

namespace weir::cli {
namespace {

constexpr std::size_t flushed_text = 256 * kib;
/// A double takes at most 24 characters, and put_whole() may write 3 bytes past its end.
constexpr std::size_t number_room = 32;

/// The numbers below 10,000, each in four digits.
struct FourDigits {
    static constexpr std::uint32_t count = 10'000;

    constexpr FourDigits() {
        for (std::uint32_t number = 0; number < count; ++number) {
            text[4 * number] = static_cast<char>('0' + number / 1000);
            text[4 * number + 1] = static_cast<char>('0' + number / 100 % 10);
            text[4 * number + 2] = static_cast<char>('0' + number / 10 % 10);
            text[4 * number + 3] = static_cast<char>('0' + number % 10);
        }
    }

    char text[4 * count + 4]{};
};

constexpr FourDigits four_digits;

char* put_four_digits(char* out, std::size_t number) {
    std::memcpy(out, &four_digits.text[4 * number], 4);
    return out + 4;
}

/// Has no branch, since a processor cannot predict how many digits a measurement has.
char* put_small(char* out, std::size_t number) {
    const std::size_t zeros = std::size_t{number < 1000} + (number < 100) + (number < 10);
    std::memcpy(out, &four_digits.text[4 * number + zeros], 4);
    return out + 4 - zeros;
}

char* put_large(char* out, std::uint64_t number) {
    const std::uint64_t high = number / FourDigits::count;
    return put_four_digits(high < FourDigits::count ? put_small(out, high) : put_large(out, high),
                           number % FourDigits::count);
}

char* put_whole(char* out, std::uint64_t number) {
    return number < FourDigits::count ? put_small(out, number) : put_large(out, number);
}

/// Writes the shortest text that reads back as the same double. A whole number gets ".0", so that a reader
/// which guesses types takes the column for floats.
char* put_float(char* out, double number) {
    char* const end = std::to_chars(out, out + number_room, number).ptr;
    const bool is_whole = std::all_of(out + 1, end, [](char c) { return c >= '0' && c <= '9'; });
    return is_whole ? std::copy_n(".0", 2, end) : end;
}

template <class T>
char* put_number(char* out, T number) {
    if constexpr (std::is_floating_point_v<T>) {
        return put_float(out, number);
    } else if constexpr (std::is_signed_v<T>) {
        const auto bits = static_cast<std::uint64_t>(std::int64_t{number});
        *out = '-';
        return put_whole(out + (number < 0 ? 1 : 0), number < 0 ? 0 - bits : bits);
    } else {
        return put_whole(out, number);
    }
}

/// An apostrophe keeps a spreadsheet from running the text as a formula.
std::string quoted_cell(std::string_view text) {
    std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "\"'" : "\"";
    for (const char letter : text) {
        cell.append(letter == '"' ? 2 : 1, letter);
    }
    return cell + '"';
}

std::string header_cell(const std::string& name) {
    const bool is_plain = !name.empty() && name.find_first_of(",\"\n\r\t =+-@") == std::string::npos;
    return is_plain ? name : quoted_cell(name);
}

template <class T>
char* put_label(char* out, T index, const std::vector<std::string>& labels) {
    if constexpr (std::is_integral_v<T>) {
        if (std::cmp_greater_equal(index, 0) && std::cmp_less(index, labels.size())) {
            return std::ranges::copy(labels[static_cast<std::make_unsigned_t<T>>(index)], out).out;
        }
    }
    return put_number(out, index);
}

}  // namespace

CsvWriter::CsvWriter(const format::TableInfo& table, OutputFile& output) : output_(output) {
    std::string header;
    std::size_t row_room = number_room;
    for (const format::ColumnInfo& info : table.columns) {
        header += header_cell(info.name) + ',';
        Column& column = columns_.emplace_back(Column{info.type, info.is_list});
        std::size_t cell_room = number_room;
        for (const std::string& label : info.labels) {
            cell_room = std::max(cell_room, column.labels.emplace_back(quoted_cell(label)).size());
        }
        row_room += cell_room + 1;
    }
    header.back() = '\n';
    output_.write(text_bytes(header));
    buffer_.resize(flushed_text + row_room);
}

char* CsvWriter::flush(char* out) {
    output_.write(std::as_bytes(std::span(buffer_.data(), out)));
    return buffer_.data();
}

char* CsvWriter::put_list(char* out, format::ColumnType type, const format::ColumnView& column,
                          std::size_t row) {
    const char* const limit = buffer_.data() + flushed_text;
    const std::size_t first = column.start(row);
    const std::size_t end = column.start(row + 1);
    return format::with_type(type, [this, out, limit, first, end, column]<class T>(T) mutable {
        for (std::size_t position = first; position < end; ++position) {
            if (out > limit) [[unlikely]] {
                out = flush(out);
            }
            out = put_number(out, column.at<T>(position));
            *out++ = ' ';
        }
        return first == end ? out : out - 1;
    });
}

void CsvWriter::write(const format::TableView& rows) {
    const char* const limit = buffer_.data() + flushed_text;
    const std::span<const Column> columns = columns_;
    const format::ColumnView* const views = rows.columns.data();
    char* out = buffer_.data();
    for (std::size_t row = 0; row < rows.rows; ++row) {
        const char* const start = out;
        for (std::size_t index = 0; index < columns.size(); ++index) {
            const Column& column = columns[index];
            const format::ColumnView& view = views[index];
            if (view.is_known(row)) {
                out = column.is_list ? put_list(out, column.type, view, row)
                                     : format::with_type(column.type, [&]<class T>(T) {
                                           return column.labels.empty()
                                                      ? put_number(out, view.at<T>(row))
                                                      : put_label(out, view.at<T>(row), column.labels);
                                       });
            }
            *out++ = ',';
        }
        // Readers pass over a blank line, so a lone empty cell needs quotes.
        if (out == start + 1 && (!columns[0].is_list || views[0].start(row) == views[0].start(row + 1))) {
            out = std::copy_n("\"\",", 3, out - 1);
        }
        out[-1] = '\n';
        if (out > limit) {
            out = flush(out);
        }
    }
    flush(out);
}

}  // namespace weir::cli
