#include "core/options/yaml.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unistd.h>
#include <yaml-cpp/emitterstyle.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <charconv>
#include <deque>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/error.h"
#include "core/fd.h"
#include "core/options/value.h"
#include "core/text.h"

namespace weir {
namespace {

constexpr ByteCount max_yaml_size = 4 * mib;
constexpr std::size_t max_yaml_nodes = 1'000'000;

constexpr std::string_view no_break_space = "\u00a0";

constexpr std::string_view tag_advice =
    "put text that starts with ! in quotes, or write `not` in a condition";

constexpr std::string_view yaml_too_many =
    "the YAML has more than 1,000,000 nodes once aliases are expanded, which is the limit";

using namespace std::string_view_literals;

constexpr std::string_view byte_order_mark = "\ufeff";

/// ICU takes the encoding from the byte order mark, or else assumes UTF-8. Invalid bytes become U+FFFD.
std::string to_utf8(std::string_view bytes) {
    const auto size = static_cast<std::int32_t>(bytes.size());
    UErrorCode status = U_ZERO_ERROR;
    std::string text;
    return icu::UnicodeString(bytes.data(), size,
                              ucnv_detectUnicodeSignature(bytes.data(), size, nullptr, &status))
        .toUTF8String(text);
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

/// The bytes of a YAML file, made ready for the parser, and the places in them.
class YamlSource {
public:
    /// `origin` is the place of the first byte. Throws UsageError for what is not text or is plainly past a
    /// limit.
    YamlSource(std::string_view bytes, Place origin) : origin_(std::move(origin)) {
        if (bytes.size() > max_yaml_size) {
            Place{origin_.file}.fail("the YAML is larger than 4 MiB, which is the limit");
        }
        split_lines(to_utf8(bytes));
        if (trimmed(text_).starts_with('{')) {
            text_ = join_surrogates(text_);
        }
        const auto control = std::find_if(text_.begin(), text_.end(), [](char c) {
            return static_cast<unsigned char>(c) < 0x20 && !is_blank(c);
        });
        if (control != text_.end()) {
            place_of(static_cast<std::size_t>(control - text_.begin()))
                .fail(fmt::format("this is not YAML text: it holds the control character {:#04x}",
                                  int{*control}));
        }
        check_limits();
    }

    /// UTF-8 without a byte order mark, in lines that end in a line feed.
    const std::string& text() const { return text_; }

    /// Lines and columns count from 0 here, as the parser's do.
    Place place(std::size_t line, std::size_t column) const {
        if (origin_.is_flag()) {
            return origin_;
        }
        return {origin_.file, static_cast<std::uint32_t>(line + 1), static_cast<std::uint32_t>(column + 1)};
    }

    Place place_of(std::size_t offset) const {
        const std::string_view before = std::string_view(text_).substr(0, offset);
        const auto line = static_cast<std::size_t>(std::count(before.begin(), before.end(), '\n'));
        return place(line, before.size() - (before.rfind('\n') + 1));
    }

    /// Throws UsageError if a line from `first` to `last` is indented with anything but spaces.
    void refuse_odd_indent(std::size_t first, std::size_t last) const {
        const auto odd =
            std::partition_point(odd_indents_.begin(), odd_indents_.end(),
                                 [first](const OddIndent& indent) { return indent.line < first; });
        if (odd != odd_indents_.end() && odd->line <= last) {
            place(odd->line, odd->column)
                .fail(fmt::format("{} is used for indentation: YAML takes only plain spaces",
                                  odd->tab ? "a tab" : "a no-break space"));
        }
    }

    /// Throws UsageError if a line up to `last` shows that the text was pasted from a page or is commented as
    /// C is. It explains a syntax error better than the parser can.
    void refuse_foreign_marks(std::size_t last) const {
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

    /// Whether a quote at `offset` runs to the end of the text.
    bool is_open_quote(std::size_t offset) const {
        while (text_[offset] == '&' || text_[offset] == '!') {
            offset = std::min(text_.find_first_not_of(" \t\n", text_.find_first_of(" \t\n", offset)),
                              text_.size());
        }
        return (text_[offset] == '"' || text_[offset] == '\'') &&
               closing_quote(text_, offset) >= text_.size();
    }

private:
    struct OddIndent {
        std::size_t line;
        std::size_t column;
        bool tab;
    };

    void split_lines(std::string_view utf8) {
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

    // yaml-cpp needs seconds for megabytes of punctuation, and may scan all of it before its first event. So
    // the punctuation of a large file is counted first. The exact checks come with the events.
    void check_limits() const {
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

    Place origin_;
    std::string text_;
    std::vector<OddIndent> odd_indents_;
};

/// Few nodes may still be much text, when aliases repeat a long scalar.
constexpr ByteCount max_expanded_text = 64 * mib;

/// A node as it was written. An alias is one more pointer to it, so limits are checked before anything is
/// copied.
struct Node {
    Value::Kind kind;
    YAML::Mark mark;
    std::string text;
    /// A list's items, or a map's keys and values in turn.
    std::vector<const Node*> children;
    bool merge_key = false;
    bool flow = false;
    bool open = false;
    /// These three count through aliases.
    std::size_t nodes = 1;
    std::size_t depth = 0;
    ByteCount bytes = 0;
};

/// Pasted text may have no-break spaces around a value, where nobody can see them.
std::string_view without_padding(std::string_view text) {
    for (text = trimmed(text); text.starts_with(no_break_space) || text.ends_with(no_break_space);) {
        const std::size_t start = text.starts_with(no_break_space) ? no_break_space.size() : 0;
        text = trimmed(text.substr(start, text.size() - no_break_space.size()));
    }
    return text;
}

class Builder final : public YAML::EventHandler {
public:
    explicit Builder(const YamlSource& source) : source_(source) {}

    Value parse() {
        std::istringstream stream(source_.text());
        try {
            YAML::Parser parser(stream);
            while (parser.HandleNextDocument(*this)) {
            }
        } catch (const YAML::Exception& error) {
            refuse_syntax(error);
        }
        if (root_ == nullptr) {
            Value nothing;
            nothing.set_place(source_.place(0, 0));
            return nothing;
        }
        return expand(*root_);
    }

private:
    void OnDocumentStart(const YAML::Mark& mark) override {
        // yaml-cpp makes empty documents without end from a token that it cannot use, such as a comma.
        if (mark.pos == document_start_) {
            place(mark).fail("invalid YAML: this character cannot stand here");
        }
        document_start_ = mark.pos;
        anchors_.clear();
    }

    void OnDocumentEnd() override {}

    void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
        if (open_.empty()) {
            return;
        }
        Node& node = make(Value::Kind::null, mark, anchor);
        if (expects_key()) {
            // A key is always text, so a device may be called `null`.
            node.text = source_.text().substr(std::min<std::size_t>(mark.pos, source_.text().size()), 4);
            node.kind = lower_case(node.text) == "null" ? Value::Kind::text : Value::Kind::null;
        }
        attach(node, mark);
    }

    void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
        check_start(mark, "?");
        const Node& node = *anchors_.at(anchor);
        if (node.open) {
            place(mark).fail("this alias stands inside its own anchor, so it would never end");
        }
        count(node.nodes, node.bytes, mark);
        attach(node, mark);
    }

    void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  const std::string& text) override {
        check_start(mark, tag);
        if (!is_utf8(text) || text.find("\ufffd") != std::string::npos) {
            place(mark).fail(in_quotes(text) + " is not valid UTF-8: save the file as UTF-8");
        }
        // yaml-cpp lets the end of the file close a quote, which would swallow every line after it.
        if (tag != "?" && source_.is_open_quote(mark.pos)) {
            place(mark).fail("invalid YAML: this quote is never closed");
        }
        const bool plain = tag == "?";
        Node& node = make(tag.ends_with(":null") ? Value::Kind::null : Value::Kind::text, mark, anchor);
        node.text = plain ? without_padding(text) : text;
        node.merge_key = text == "<<" && (plain || tag.ends_with(":merge"));
        node.bytes = text.size();
        count(0, node.bytes, mark);
        attach(node, mark);
    }

    void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                         YAML::EmitterStyle::value style) override {
        open(Value::Kind::list, mark, tag, anchor, style);
    }

    void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                    YAML::EmitterStyle::value style) override {
        open(Value::Kind::map, mark, tag, anchor, style);
    }

    void OnSequenceEnd() override { close(); }
    void OnMapEnd() override { close(); }

    Place place(const YAML::Mark& mark) const {
        return source_.place(std::max(mark.line, 0), std::max(mark.column, 0));
    }

    bool in_flow() const { return !open_.empty() && open_.back()->flow; }

    bool expects_key() const {
        return open_.back()->kind == Value::Kind::map && open_.back()->children.size() % 2 == 0;
    }

    [[noreturn]] void refuse_syntax(const YAML::Exception& error) const {
        if (!in_flow() && !error.mark.is_null()) {
            source_.refuse_odd_indent(std::min(last_line_ + 1, error.mark.line), error.mark.line);
        }
        source_.refuse_foreign_marks(std::max(error.mark.line, 0));
        std::string cause = error.msg;
        if (cause == YAML::ErrorMsg::END_OF_MAP_FLOW || cause == YAML::ErrorMsg::END_OF_SEQ_FLOW) {
            cause = fmt::format("a comma is missing, or the bracket of line {} is not closed",
                                (open_.empty() ? error.mark.line : open_.back()->mark.line) + 1);
            if (const std::size_t at = error.mark.pos;
                at < source_.text().size() && source_.text()[at] == '[') {
                cause += "; inside { } or [ ], put text such as x[3] in quotes";
            }
        } else if (cause == YAML::ErrorMsg::ANCHOR_NOT_FOUND) {
            cause += fmt::format("; {}", tag_advice);
        } else if (cause == YAML::ErrorMsg::END_OF_MAP || cause == YAML::ErrorMsg::END_OF_SEQ) {
            cause = "this does not line up with the lines above it";
        } else if (cause == YAML::ErrorMsg::MAP_VALUE) {
            cause = "a key cannot start here: check the indentation, and put text that holds ': ' in quotes";
        }
        place(error.mark).fail("invalid YAML: " + cause);
    }

    void check_start(const YAML::Mark& mark, const std::string& tag) {
        last_line_ = mark.line;
        if (!in_flow() && !(open_.empty() && source_.text()[mark.pos] == '{')) {
            source_.refuse_odd_indent(mark.line, mark.line);
        }
        if (open_.empty() && root_ != nullptr) {
            place(mark).fail("a second YAML document starts here, but a file holds only one");
        }
        constexpr std::string_view standard = "tag:yaml.org,2002:";
        // YAML drops the first character of `! ready`, which would turn the condition into its opposite.
        // Quoted text has the tag "!" too, so only the source tells the two apart.
        const bool is_lone_mark = tag == "!" && source_.text()[mark.pos] == '!';
        if (is_lone_mark || (tag.size() > 1 && (!tag.starts_with(standard) || tag.ends_with(":binary")))) {
            place(mark).fail(fmt::format("the YAML tag {} is not supported; {}", in_quotes(tag), tag_advice));
        }
    }

    void count(std::size_t nodes, ByteCount bytes, const YAML::Mark& mark) {
        total_nodes_ += nodes;
        total_bytes_ += bytes;
        if (total_nodes_ > max_yaml_nodes) {
            place(mark).fail(yaml_too_many);
        }
        if (total_bytes_ > max_expanded_text) {
            place(mark).fail("the YAML is larger than 64 MiB once aliases are expanded, which is the limit");
        }
    }

    Node& make(Value::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
        count(1, 0, mark);
        Node& node = nodes_.emplace_back(Node{kind, mark});
        if (anchor != YAML::NullAnchor) {
            anchors_[anchor] = &node;
        }
        return node;
    }

    void open(Value::Kind kind, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
              YAML::EmitterStyle::value style) {
        check_start(mark, tag);
        if (open_.size() == max_yaml_depth) {
            place(mark).fail(yaml_too_deep);
        }
        Node& node = make(kind, mark, anchor);
        node.flow = style == YAML::EmitterStyle::Flow;
        node.open = true;
        node.depth = 1;
        open_.push_back(&node);
    }

    void close() {
        Node& node = *open_.back();
        open_.pop_back();
        node.open = false;
        attach(node, node.mark);
    }

    void attach(const Node& node, const YAML::Mark& mark) {
        if (open_.empty()) {
            root_ = &node;
            return;
        }
        if (open_.size() + node.depth > max_yaml_depth) {
            place(mark).fail(yaml_too_deep);
        }
        if (expects_key() && node.kind != Value::Kind::text) {
            place(mark).fail("expected the name of a key here");
        }
        Node& parent = *open_.back();
        parent.children.push_back(&node);
        parent.nodes += node.nodes;
        parent.bytes += node.bytes;
        parent.depth = std::max(parent.depth, node.depth + 1);
    }

    Value expand(const Node& node) const {
        Value value;
        if (node.kind == Value::Kind::text) {
            value = node.text;
        } else if (node.kind == Value::Kind::list) {
            value = Value::list();
            for (const Node* item : node.children) {
                value.push(expand(*item));
            }
        } else if (node.kind == Value::Kind::map) {
            value = Value::map();
            std::unordered_set<std::string_view> taken;
            add_entries(node, value, taken);
        }
        value.set_place(place(node.mark));
        return value;
    }

    /// Adds the keys that are not yet taken: the map's own first, so that they win over those it merges.
    void add_entries(const Node& map, Value& value, std::unordered_set<std::string_view>& taken) const {
        std::unordered_map<std::string_view, int> lines;
        const Node* merged = nullptr;
        for (std::size_t i = 0; i < map.children.size(); i += 2) {
            const Node& key = *map.children[i];
            if (const auto [first, added] = lines.emplace(key.text, key.mark.line + 1); !added) {
                place(key.mark).fail(fmt::format("repeated key {}, first given on line {}{}",
                                                 in_quotes(key.text), first->second,
                                                 key.merge_key ? " (merge several with <<: [*a, *b])" : ""));
            }
            if (key.merge_key) {
                merged = map.children[i + 1];
            } else if (taken.insert(key.text).second) {
                Value& stored = value.append({key.text, place(key.mark), expand(*map.children[i + 1])});
                if (stored.is_null()) {
                    // The parser places an empty value at whatever follows it.
                    stored.set_place(place(key.mark));
                }
            }
        }
        if (merged == nullptr) {
            return;
        }
        for (const Node* other : merged->kind == Value::Kind::list ? merged->children : std::vector{merged}) {
            if (other->kind != Value::Kind::map) {
                source_.place(lines["<<"] - 1, map.mark.column).fail("'<<' takes a map, or a list of maps");
            }
            add_entries(*other, value, taken);
        }
    }

    const YamlSource& source_;
    std::deque<Node> nodes_;
    std::vector<Node*> open_;
    std::unordered_map<YAML::anchor_t, const Node*> anchors_;
    const Node* root_ = nullptr;
    std::size_t total_nodes_ = 0;
    ByteCount total_bytes_ = 0;
    int document_start_ = -1;
    int last_line_ = -1;
};

Value parse_at(std::string_view text, std::string_view name, std::uint32_t line) {
    const YamlSource source(text, {std::make_shared<const std::string>(name), line, line});
    return Builder(source).parse();
}

}  // namespace

Value parse_yaml(std::string_view text, std::string_view name) {
    return parse_at(text, name, 1);
}

Value parse_flag_value(std::string_view text, std::string_view flag) {
    return parse_at(text, flag, 0);
}

Value load_yaml(const std::string& path) {
    const auto refuse = [&path] { throw UsageError(fmt::format("cannot read {}: {}", path, errno_text())); };
    const Fd file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) {
        refuse();
    }
    std::string bytes;
    std::string block(64 * kib, '\0');
    while (bytes.size() <= max_yaml_size) {
        const ssize_t got = ::read(file.get(), block.data(), block.size());
        if (got == 0) {
            break;
        }
        if (got > 0) {
            bytes.append(block, 0, static_cast<std::size_t>(got));
        } else if (errno != EINTR) {
            refuse();
        }
    }
    return parse_yaml(bytes, path);
}

}  // namespace weir
