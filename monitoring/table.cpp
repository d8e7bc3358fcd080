#include "monitoring/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace weir::monitoring {
namespace {

std::size_t width_of(std::string_view text) {
    return static_cast<std::size_t>(
        std::count_if(text.begin(), text.end(), [](char byte) { return (byte & 0xc0) != 0x80; }));
}

}  // namespace

std::string printable(std::string text) {
    std::replace_if(
        text.begin(), text.end(), [](unsigned char byte) { return byte < 0x20 || byte == 0x7f; }, '?');
    return text;
}

std::string cut_to(std::string text, std::size_t width) {
    // Removing a character's trailing bytes does not narrow the text, so no character is cut in two.
    while (width_of(text) > width) {
        text.pop_back();
    }
    return text;
}

std::string table_text(const std::vector<TableRow>& rows, std::size_t name_columns) {
    std::vector<std::size_t> widths(rows.front().size());
    for (const TableRow& row : rows) {
        for (std::size_t column = 0; column < row.size(); ++column) {
            widths[column] = std::max(widths[column], width_of(row[column]));
        }
    }
    std::string text;
    for (const TableRow& row : rows) {
        for (std::size_t column = 0; column < row.size(); ++column) {
            const std::string padding(widths[column] - width_of(row[column]), ' ');
            text += column == 0 ? "" : "  ";
            text += printable(column < name_columns ? row[column] + padding : padding + row[column]);
        }
        text += '\n';
    }
    return text;
}

std::string without_controls(std::string_view text) {
    std::string safe;
    for (std::size_t at = 0; at < text.size(); ++at) {
        const auto code = static_cast<unsigned char>(text[at]);
        const auto next = static_cast<unsigned char>(at + 1 < text.size() ? text[at + 1] : 0);
        // U+0080 to U+009F, one of which does the work of an escape and a bracket.
        if (code == 0xc2 && next >= 0x80 && next < 0xa0) {
            safe += fmt::format("\\u{:04x}", next);
            ++at;
        } else if (code < ' ' || code == 0x7f) {
            safe += fmt::format("\\u{:04x}", code);
        } else {
            safe += text[at];
        }
    }
    return safe;
}

}  // namespace weir::monitoring
