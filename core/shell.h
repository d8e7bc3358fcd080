#pragma once

#include <string>
#include <string_view>

namespace weir {

/// `text` as one word of sh, bash or zsh, in quotes only if it needs them.
inline std::string shell_word(std::string_view text) {
    constexpr std::string_view plain =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@=";
    if (!text.empty() && text[0] != '=' && text.find_first_not_of(plain) == std::string_view::npos) {
        return std::string(text);
    }
    std::string word = "'";
    for (const char c : text) {
        word += c == '\'' ? std::string("'\\''") : std::string{c};
    }
    return word + "'";
}

}  // namespace weir
