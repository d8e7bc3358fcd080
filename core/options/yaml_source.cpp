#include "core/options/yaml_source.h"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "core/text.h"

namespace weir {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view byte_order_mark = "\ufeff";

/// YAML 1.2, section 5.2: the byte order mark, or the zeros around the first character, give the encoding.
/// yaml-cpp applies this rule too, but hides the decoded text, which the checks below need. iconv and libyaml
/// need the mark.
const char* wide_encoding(std::string_view bytes) {
    if (bytes.size() < 2) {
        return nullptr;
    }
    if (bytes.starts_with("\0\0"sv)) {
        return "UTF-32BE";
    }
    if (bytes.starts_with("\xfe\xff") || bytes[0] == 0) {
        return "UTF-16BE";
    }
    if (bytes.starts_with("\xff\xfe") || bytes[1] == 0) {
        return bytes.substr(2).starts_with("\0\0"sv) ? "UTF-32LE" : "UTF-16LE";
    }
    return nullptr;
}

std::string to_utf8(std::string_view bytes, const Place& origin) {
    std::string input(bytes);
    const char* encoding = wide_encoding(bytes);
    if (encoding == nullptr) {
        return input;
    }
    std::string output(2 * input.size(), '\0');
    iconv_t converter = ::iconv_open("UTF-8", encoding);
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
        origin.fail(fmt::format("this system cannot read {}: save the file as UTF-8", encoding));
    }
    char* from = input.data();
    char* to = output.data();
    std::size_t from_left = input.size();
    std::size_t to_left = output.size();
    ::iconv(converter, &from, &from_left, &to, &to_left);
    ::iconv_close(converter);
    if (from_left != 0) {
        origin.fail(fmt::format("this is not a text file: it starts like {}, but is not", encoding));
    }
    output.resize(output.size() - to_left);
    return output;
}

/// JSON escapes a character above U+FFFF as two halves, which yaml-cpp refuses. This writes YAML's one
/// escape.
std::string join_surrogates(std::string_view json) {
    const auto half = [json](std::size_t at, unsigned first) {
        const std::string_view escape = json.substr(std::min(at, json.size()), 6);
        unsigned code = 0;
        if (escape.starts_with("\\u")) {
            std::from_chars(escape.begin() + 2, escape.end(), code, 16);
        }
        return code - first < 0x400 ? std::optional(code - first) : std::nullopt;
    };
    std::string joined;
    for (std::size_t at = 0; at < json.size();) {
        std::size_t length = json[at] == '\\' ? 2 : 1;
        if (length == 2 && half(at, 0xd800) && half(at + 6, 0xdc00)) {
            joined += fmt::format("\\U{:08x}", 0x10000 + (*half(at, 0xd800) << 10) + *half(at + 6, 0xdc00));
            length = 12;
        } else {
            joined += json.substr(at, length);
        }
        at += length;
    }
    return joined;
}

bool is_blank(char c) {
    return c == ' ' || c == '\t' || c == '\n';
}

/// The offset of the quote that ends the text which starts at `at`.
std::size_t closing_quote(std::string_view text, std::size_t at) {
    const char quote = text[at];
    const std::string_view escape = quote == '"' ? "\\" : "''";
    for (++at; at < text.size(); ++at) {
        if (text.substr(at).starts_with(escape)) {
            ++at;
        } else if (text[at] == quote) {
            break;
        }
    }
    return at;
}

}  // namespace

YamlSource::YamlSource(std::string_view bytes, Place origin) : origin_(std::move(origin)) {
    if (bytes.size() > max_yaml_size) {
        Place{origin_.file}.fail("the YAML is larger than 4 MiB, which is the limit");
    }
    split_lines(to_utf8(bytes, origin_));
    if (trimmed(text_).starts_with('{')) {
        text_ = join_surrogates(text_);
    }
    const auto control = std::find_if(text_.begin(), text_.end(), [](char c) {
        return static_cast<unsigned char>(c) < 0x20 && !is_blank(c);
    });
    if (control != text_.end()) {
        place_of(static_cast<std::size_t>(control - text_.begin()))
            .fail(
                fmt::format("this is not YAML text: it holds the control character {:#04x}", int{*control}));
    }
    check_limits();
}

Place YamlSource::place(std::size_t line, std::size_t column) const {
    if (origin_.is_flag()) {
        return origin_;
    }
    return {origin_.file, static_cast<std::uint32_t>(line + 1), static_cast<std::uint32_t>(column + 1)};
}

Place YamlSource::place_of(std::size_t offset) const {
    const std::string_view before = std::string_view(text_).substr(0, offset);
    const auto line = static_cast<std::size_t>(std::count(before.begin(), before.end(), '\n'));
    return place(line, before.size() - (before.rfind('\n') + 1));
}

void YamlSource::refuse_odd_indent(std::size_t first, std::size_t last) const {
    const auto odd = std::partition_point(odd_indents_.begin(), odd_indents_.end(),
                                          [first](const OddIndent& indent) { return indent.line < first; });
    if (odd != odd_indents_.end() && odd->line <= last) {
        place(odd->line, odd->column)
            .fail(fmt::format("{} is used for indentation: YAML takes only plain spaces",
                              odd->tab ? "a tab" : "a no-break space"));
    }
}

void YamlSource::refuse_foreign_marks(std::size_t last) const {
    const std::vector<std::string_view> lines = split(text_, '\n');
    for (std::size_t i = 0; i <= last && i < lines.size(); ++i) {
        const auto refuse = [&](std::size_t column, std::string_view cause) {
            place_of(static_cast<std::size_t>(lines[i].data() - text_.data()) + column).fail(cause);
        };
        if (lines[i].starts_with("```")) {
            refuse(0, "a Markdown code fence is not YAML: remove the lines of ```");
        }
        if (lines[i].starts_with("//") || lines[i].starts_with("/*")) {
            refuse(0, "a comment starts with #, also in JSON");
        }
        if (const std::size_t at = lines[i].find(":\u00a0"); at < lines[i].find('#')) {
            refuse(at + 1, "a no-break space follows the colon: YAML takes only a plain space there");
        }
    }
}

bool YamlSource::is_open_quote(std::size_t offset) const {
    while (text_[offset] == '&' || text_[offset] == '!') {
        offset =
            std::min(text_.find_first_not_of(" \t\n", text_.find_first_of(" \t\n", offset)), text_.size());
    }
    return (text_[offset] == '"' || text_[offset] == '\'') && closing_quote(text_, offset) >= text_.size();
}

void YamlSource::split_lines(std::string_view utf8) {
    text_.reserve(utf8.size() + 1);
    for (std::size_t number = 0; !utf8.empty(); ++number) {
        // Files joined with `cat` each start with a byte order mark.
        utf8.remove_prefix(utf8.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
        const auto* end =
            std::find_if(utf8.begin(), utf8.end(), [](char c) { return c == '\n' || c == '\r'; });
        std::string_view line(utf8.begin(), end);
        utf8.remove_prefix(line.size());
        utf8.remove_prefix(utf8.starts_with("\r\n") ? 2 : std::min<std::size_t>(1, utf8.size()));

        const std::size_t spaces = std::min(line.find_first_not_of(' '), line.size());
        const std::size_t blanks = std::min(line.find_first_not_of(" \t"), line.size());
        if (blanks == line.size() || line[blanks] == '#') {
            // Tabs do no harm before a comment or on an empty line, but yaml-cpp refuses them there.
            text_.append(blanks, ' ');
            line.remove_prefix(blanks);
        } else if (spaces != blanks || line.substr(spaces).starts_with(no_break_space)) {
            odd_indents_.push_back({number, spaces, spaces != blanks});
        }
        text_ += line;
        text_ += '\n';
    }
}

// yaml-cpp needs seconds for megabytes of punctuation, and may scan all of it before its first event. So the
// punctuation of a large file is counted first. The exact checks come with the events.
void YamlSource::check_limits() const {
    if (text_.size() < 64 * kib) {
        return;
    }
    std::size_t depth = 0;
    std::size_t nodes = 0;
    char last = '\n';
    for (std::size_t at = 0; at + 1 < text_.size(); ++at) {
        const char c = text_[at];
        const bool starts_value = "\n:-,[{?"sv.find(last) != std::string_view::npos;
        if (c == '#' && (at == 0 || is_blank(text_[at - 1]))) {
            at = text_.find('\n', at) - 1;
        } else if ((c == '"' || c == '\'') && starts_value) {
            at = closing_quote(text_, at);
        } else if (c == '[' || c == '{') {
            ++depth;
        } else if ((c == ']' || c == '}') && depth != 0) {
            --depth;
            nodes += starts_value ? 0 : 1;
        } else if (c == ':' && (is_blank(text_[at + 1]) || last == '"')) {
            nodes += depth == 0 ? 2 : 1;
        } else if (depth != 0 ? c == ',' : c == '-' && starts_value && is_blank(text_[at + 1])) {
            ++nodes;
        }
        if (depth > max_yaml_depth || nodes > max_yaml_nodes) {
            place_of(at).fail(depth > max_yaml_depth ? yaml_too_deep : yaml_too_many);
        }
        last = c == ' ' || c == '\t' ? last : c;
    }
}

}  // namespace weir
