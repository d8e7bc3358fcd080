#include "core/text.h"

#include <fmt/core.h>

#include <boost/locale/utf.hpp>

namespace weir {

std::string lower_case(std::string_view text) {
    std::string lower(text);
    for (char& c : lower) {
        if (c >= 'A' && c <= 'Z') {
            c = static_cast<char>(c - 'A' + 'a');
        }
    }
    return lower;
}

std::string_view trimmed(std::string_view text) {
    constexpr std::string_view blanks = " \t\r\n";
    const std::size_t first = text.find_first_not_of(blanks);
    if (first == std::string_view::npos) {
        return {};
    }
    return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

std::vector<std::string_view> split(std::string_view text, char separator) {
    std::vector<std::string_view> parts;
    for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
        end = text.find(separator);
        parts.push_back(trimmed(text.substr(0, end)));
    }
    return parts;
}

bool is_utf8(std::string_view text) {
    namespace utf = boost::locale::utf;
    for (const auto* at = text.begin(); at != text.end();) {
        const utf::code_point point = utf::utf_traits<char>::decode(at, text.end());
        if (point == utf::illegal || point == utf::incomplete) {
            return false;
        }
    }
    return true;
}

std::string in_quotes(std::string_view text) {
    constexpr std::size_t longest = 200;
    const bool utf8 = is_utf8(text);
    std::string shown = "'";
    for (const char c : text) {
        const auto byte = static_cast<unsigned char>(c);
        const bool continues_a_letter = (byte & 0xc0) == 0x80;
        if (shown.size() > longest && !(utf8 && continues_a_letter)) {
            shown += "...";
            break;
        }
        if (byte < 0x20 || byte == 0x7f || (byte > 0x7f && !utf8)) {
            shown += fmt::format("\\x{:02x}", byte);
        } else {
            shown += c;
        }
    }
    return shown + "'";
}

}  // namespace weir
