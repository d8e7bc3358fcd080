#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/options/value.h"

namespace weir {

inline constexpr ByteCount max_yaml_size = 4 * mib;
inline constexpr std::size_t max_yaml_depth = 64;
inline constexpr std::size_t max_yaml_nodes = 1'000'000;

inline constexpr std::string_view no_break_space = "\u00a0";

inline constexpr std::string_view yaml_too_deep =
    "the YAML nests more than 64 levels deep, which is the limit";
inline constexpr std::string_view yaml_too_many =
    "the YAML has more than 1,000,000 nodes once aliases are expanded, which is the limit";

/// The bytes of a YAML file, made ready for the parser, and the places in them.
class YamlSource {
public:
    /// `origin` is the place of the first byte. Throws UsageError for what is not text or is plainly past a
    /// limit.
    YamlSource(std::string_view bytes, Place origin);

    /// UTF-8 without a byte order mark, in lines that end in a line feed.
    const std::string& text() const { return text_; }

    /// Lines and columns count from 0 here, as the parser's do.
    Place place(std::size_t line, std::size_t column) const;
    Place place_of(std::size_t offset) const;

    /// Throws UsageError if a line from `first` to `last` is indented with anything but spaces.
    void refuse_odd_indent(std::size_t first, std::size_t last) const;

    /// Throws UsageError if a line up to `last` shows that the text was pasted from a page or is commented as
    /// C is. It explains a syntax error better than the parser can.
    void refuse_foreign_marks(std::size_t last) const;

    /// Whether a quote at `offset` runs to the end of the text.
    bool is_open_quote(std::size_t offset) const;

private:
    struct OddIndent {
        std::size_t line;
        std::size_t column;
        bool tab;
    };

    void split_lines(std::string_view utf8);
    void check_limits() const;

    Place origin_;
    std::string text_;
    std::vector<OddIndent> odd_indents_;
};

}  // namespace weir
