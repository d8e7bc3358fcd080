#include "format/decode/expression.h"

#include <array>
#include <cctype>
#include <charconv>
#include <utility>

#include "core/options/options.h"

namespace weir::format::decoding {
namespace {

constexpr std::size_t longest_expression = 1000;
constexpr unsigned deepest_expression = 32;

constexpr std::array<std::string_view, 9> keywords = {"and", "or",      "not",  "if",   "else",
                                                      "in",  "unknown", "true", "false"};
constexpr std::array<std::string_view, 10> cast_names = {"u8",  "u16", "u32", "u64", "i8",
                                                         "i16", "i32", "i64", "f32", "f64"};
constexpr std::array<std::string_view, 15> function_names = {
    "abs",  "ahead", "bcd",    "bit_count", "gray", "known", "max",   "min",
    "next", "round", "signed", "size",      "sqrt", "sum",   "unwrap"};
/// Longer signs come first, so that `<=` is not read as `<`.
constexpr std::array<std::string_view, 11> long_signs = {
    "//", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "..", "**"};
/// From the loosest to the tightest.
const std::array<std::vector<std::string_view>, 6> sign_levels = {
    {{"|"}, {"^"}, {"&"}, {"<<", ">>"}, {"+", "-"}, {"*", "/", "//", "%"}}};

bool is_name_character(char character) {
    return std::isalnum(static_cast<unsigned char>(character)) != 0 || character == '_';
}

bool is_digit(char character) {
    return character >= '0' && character <= '9';
}

/// The characters between a token's quotes.
std::string unquoted(std::string_view token) {
    std::string characters;
    for (std::size_t at = 1; at + 1 < token.size(); ++at) {
        if (token[at] != '\\') {
            characters += token[at];
        } else if (const char kind = token[++at]; kind == 'x') {
            const auto byte = parse_integer(fmt::format("0x{}", token.substr(at + 1, 2)));
            if (!byte) {
                throw Mistake("\\x needs two hex digits");
            }
            characters += static_cast<char>(*byte);
            at += 2;
        } else {
            characters += kind == 'n' ? '\n' : kind == 'r' ? '\r' : kind == 't' ? '\t' : kind;
        }
    }
    return characters;
}

/// Reads an expression by recursive descent, and writes its code on the way. Nothing in an expression has an
/// effect, so both sides of `and`, `or` and `if` are always worked out.
class Parser {
public:
    Parser(std::string_view text, Code& code, Names& names) : rest_(text), math_(code), names_(names) {
        advance();
    }

    Operand whole() {
        Operand result = conditional();
        if (!token_.empty()) {
            refuse("an operator");
        }
        return result;
    }

private:
    std::size_t token_size() const {
        const char first = rest_[0];
        std::size_t size = 1;
        if (first == '\'' || first == '"') {
            for (; size < rest_.size() && rest_[size] != first; ++size) {
                size += rest_[size] == '\\' ? 1 : 0;
            }
            if (size >= rest_.size()) {
                throw Mistake("a quote is never closed");
            }
            return size + 1;
        }
        if (!is_name_character(first)) {
            return std::ranges::count(long_signs, rest_.substr(0, 2)) != 0 ? 2 : 1;
        }
        const bool is_decimal = is_digit(first) && !rest_.starts_with("0x") && !rest_.starts_with("0X");
        for (; size < rest_.size(); ++size) {
            const char next = rest_[size];
            const bool is_point = next == '.' && !rest_.substr(size).starts_with("..");
            const bool is_exponent = (next == '-' || next == '+') && std::tolower(rest_[size - 1]) == 'e';
            if (!is_name_character(next) && !(is_decimal && (is_point || is_exponent))) {
                break;
            }
        }
        return size;
    }

    /// Returns the token that it leaves.
    std::string_view advance() {
        rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
        const std::string_view old = std::exchange(token_, rest_.substr(0, rest_.empty() ? 0 : token_size()));
        rest_.remove_prefix(token_.size());
        // Many physicists write conditions as C does.
        token_ = token_ == "&&" ? "and" : token_ == "||" ? "or" : token_;
        return old;
    }

    bool take(std::string_view token) { return token_ == token && !advance().empty(); }

    void expect(std::string_view token) {
        if (!take(token)) {
            refuse(fmt::format("'{}'", token));
        }
    }

    [[noreturn]] void refuse(std::string_view wanted) const {
        const char* advice = token_ == "="    ? "; write == to compare"
                             : token_ == "**" ? "; write 1 << n for a power of two"
                             : token_ == "?"  ? "; write A if CONDITION else B"
                             : token_ == ":"  ? "; write a range as 4..7"
                             : token_.empty() ? "; inside { } or [ ], put an expression with commas in quotes"
                                              : "";
        throw Mistake(fmt::format("expected {}, but found {}{}", wanted,
                                  token_.empty() ? "the end" : fmt::format("'{}'", token_), advice));
    }

    Operand nested(Operand (Parser::*read)()) {
        if (++depth_ > deepest_expression) {
            throw Mistake(fmt::format("it nests more than {} deep", deepest_expression));
        }
        Operand result = (this->*read)();
        --depth_;
        return result;
    }

    Operand conditional() {
        Operand yes = any_of();
        if (!take("if")) {
            return yes;
        }
        const Operand condition = any_of();
        expect("else");
        return math_.choose(condition, yes, nested(&Parser::conditional));
    }

    Operand any_of() {
        Operand result = all_of();
        while (take("or")) {
            result = math_.binary("or", result, all_of());
        }
        return result;
    }

    Operand all_of() {
        Operand result = negation();
        while (take("and")) {
            result = math_.binary("and", result, negation());
        }
        return result;
    }

    Operand negation() {
        return take("not") ? math_.binary("==", nested(&Parser::negation), constant(0)) : comparison();
    }

    /// Comparisons chain, as in `3 < x <= 7`.
    Operand comparison() {
        Operand left = binary(0);
        if (const bool is_negated = take("not"); is_negated || token_ == "in") {
            expect("in");
            return math_.binary("==", membership(left), constant(is_negated ? 0 : 1));
        }
        std::optional<Operand> result;
        while (token_ == "==" || token_ == "!=" || token_ == "<" || token_ == "<=" || token_ == ">" ||
               token_ == ">=") {
            const std::string_view sign = advance();
            const Operand right = binary(0);
            const Operand holds = math_.binary(sign, std::exchange(left, right), right);
            result = result ? math_.binary("and", *result, holds) : holds;
        }
        return result.value_or(left);
    }

    /// Reads `(1, 2, 4..7)`.
    Operand membership(const Operand& number) {
        const bool is_square = take("[");
        if (!is_square) {
            expect("(");
        }
        Operand result = constant(0);
        do {
            const Operand first = nested(&Parser::conditional);
            const Operand last = take("..") ? nested(&Parser::conditional) : first;
            const Operand above = math_.binary(">=", number, first);
            result = math_.binary("or", result, math_.binary("and", above, math_.binary("<=", number, last)));
        } while (take(","));
        expect(is_square ? "]" : ")");
        return result;
    }

    Operand binary(std::size_t level) {
        if (level == sign_levels.size()) {
            return unary();
        }
        Operand result = binary(level + 1);
        while (std::ranges::count(sign_levels.at(level), token_) != 0) {
            const std::string_view sign = advance();
            result = math_.binary(sign, result, binary(level + 1));
        }
        return result;
    }

    Operand unary() {
        // As in C, `!` binds more tightly than any operator, while `not` takes a whole comparison.
        if (take("!")) {
            return math_.binary("==", nested(&Parser::unary), constant(0));
        }
        if (token_ == "-" || token_ == "~") {
            const Operand from = constant(advance() == "-" ? 0 : -1);
            return math_.binary("-", from, nested(&Parser::unary));
        }
        Operand result = atom();
        while (take("[")) {
            const Operand first = nested(&Parser::conditional);
            const std::optional<Operand> last =
                take("..") ? std::optional(nested(&Parser::conditional)) : std::nullopt;
            expect("]");
            result = !result.is_list() ? bits(result, first, last)
                     : last            ? math_.part(result, first, *last)
                                       : math_.item(result, first);
        }
        return result;
    }

    Operand bits(const Operand& number, const Operand& first, const std::optional<Operand>& last) {
        if (!last && (!first.is_constant() || first.known != "true")) {
            return math_.binary("&", math_.binary(">>", number, first), constant(1));
        }
        const unsigned low = small_constant(first, 0, 63, "a bit's number");
        const unsigned high = small_constant(last.value_or(first), 0, 63, "a bit's number");
        if (high < low) {
            throw Mistake(fmt::format("write the lowest bit first, as in {}..{}", high, low));
        }
        return math_.bits(number, low, high - low + 1);
    }

    static unsigned small_constant(const Operand& number, unsigned least, unsigned most,
                                   std::string_view what) {
        if (!number.is_constant() || number.known != "true" || !Range{least, most}.contains(number.range)) {
            throw Mistake(fmt::format("{} must be a constant from {} to {}", what, least, most));
        }
        return static_cast<unsigned>(number.range.least);
    }

    bool at_text() const { return token_.starts_with('\'') || token_.starts_with('"'); }

    Operand atom() {
        if (take("(")) {
            Operand result = nested(&Parser::conditional);
            expect(")");
            return result;
        }
        if (at_text()) {
            return constant(characters_as_number(unquoted(advance())));
        }
        if (!token_.empty() && is_digit(token_[0])) {
            const std::string_view digits = advance();
            if ((digits == "2" || digits == "10") && token_ == "^" && !rest_.empty() && is_digit(rest_[0])) {
                throw Mistake("^ is exclusive or, not a power; write 1 << n for a power of two");
            }
            return number(digits);
        }
        if (token_ == "unknown" || token_ == "true" || token_ == "false") {
            const std::string_view word = advance();
            return word == "unknown" ? unknown_value() : constant(word == "true" ? 1 : 0);
        }
        if (!is_name(token_)) {
            refuse("a name or a number");
        }
        const std::string name(advance());
        if (take("(")) {
            return name == "next" ? next() : call(name);
        }
        if (std::optional<Operand> found = names_.find(name)) {
            return *found;
        }
        const std::vector<std::string> all = names_.all();
        const std::vector<std::string_view> valid(all.begin(), all.end());
        throw Mistake(fmt::format("unknown name '{}'{}", name, valid.empty() ? "" : suggestion(name, valid)));
    }

    static Operand number(std::string_view token) {
        if (const std::optional<Wide> integer = parse_integer(token)) {
            return constant(*integer);
        }
        double value = 0;
        const auto [end, error] = std::from_chars(token.begin(), token.end(), value);
        if (error != std::errc() || end != token.end() ||
            token.find_first_of(".eE") == std::string_view::npos) {
            throw Mistake(fmt::format("'{}' is no number of up to 64 bits", token));
        }
        return float_constant(value);
    }

    Operand next() {
        if (!at_text()) {
            refuse("text in quotes");
        }
        Operand result = constant(1);
        Wide distance = 0;
        for (const char character : unquoted(advance())) {
            const Operand byte = names_.ahead(constant(distance++));
            const Operand equal = math_.binary("==", byte, constant(static_cast<unsigned char>(character)));
            result =
                math_.binary("and", result, math_.choose(math_.from_truth(byte.known), equal, constant(0)));
            // The end of the data is a plain no.
            result.known = "true";
        }
        expect(")");
        return result;
    }

    Operand call(const std::string& name) {
        const auto* cast = std::ranges::find(cast_names, name);
        if (cast == cast_names.end() && std::ranges::count(function_names, name) == 0) {
            throw Mistake(fmt::format("unknown function '{}'{}", name, suggestion(name, function_names)));
        }
        std::vector<Operand> given;
        do {
            given.push_back(nested(&Parser::conditional));
        } while (take(","));
        expect(")");
        const bool compares = name == "min" || name == "max";
        if (compares && given.size() > 1) {
            Operand best = given[0];
            for (const Operand& other : std::span(given).subspan(1)) {
                best = math_.choose(math_.binary(name == "min" ? "<" : ">", other, best), other, best);
            }
            return best;
        }
        const std::size_t count = name == "unwrap" ? 3 : name == "signed" ? 2 : 1;
        if (given.size() != count) {
            throw Mistake(fmt::format("{}() takes {} value{}, not {}", name, count, count == 1 ? "" : "s",
                                      given.size()));
        }
        if (compares || name == "sum" || name == "size") {
            return of_list(name, given[0]);
        }
        return cast != cast_names.end()
                   ? math_.cast(given[0], static_cast<ColumnType>(cast - cast_names.begin()))
                   : of_numbers(name, given);
    }

    Operand of_list(const std::string& name, const Operand& list) {
        if (!list.is_list()) {
            throw Mistake(fmt::format("{}() needs a list, such as a waveform", name));
        }
        if (name == "size") {
            return math_.size(list);
        }
        names_.spend(list.value);
        return math_.reduce(name, list);
    }

    Operand of_numbers(const std::string& name, const std::vector<Operand>& given) {
        const Operand& number = given[0];
        if (name == "known") {
            return math_.from_truth(number.known, {.is_hidden = number.is_hidden});
        }
        if (name == "signed") {
            Operand all = number;
            all.field_bits = 0;
            return math_.bits(all, 0, small_constant(given[1], 1, 64, "the number of bits"), true);
        }
        if (name == "unwrap") {
            const Operand lowest = math_.binary("-", given[2], math_.binary("//", given[1], constant(2)));
            return math_.binary("+", lowest, math_.binary("%", math_.binary("-", number, lowest), given[1]));
        }
        if (name == "abs") {
            if (number.is_float() || !number.range.is_signed()) {
                return number.is_float() ? math_.float_function("fabs", number)
                                         : math_.binary("+", number, {});
            }
            const Operand opposite = math_.binary("-", constant(0), number);
            const Operand is_negative = math_.binary("<", number, constant(0));
            Operand result =
                math_.choose(is_negative, math_.narrowed(opposite, Range::of_bits(64, true)), number);
            result.range.least = 0;
            return result;
        }
        if (name == "round") {
            return math_.cast(math_.float_function("rint", number), ColumnType::i64);
        }
        return name == "gray"    ? math_.from_gray(number)
               : name == "bcd"   ? math_.from_bcd(number)
               : name == "sqrt"  ? math_.float_function("sqrt", number)
               : name == "ahead" ? names_.ahead(number)
                                 : math_.bit_count(number);
    }

    std::string_view rest_;
    /// Empty at the end.
    std::string_view token_;
    unsigned depth_ = 0;
    Arithmetic math_;
    Names& names_;
};

}  // namespace

Operand evaluate(std::string_view text, Code& code, Names& names) {
    if (text.size() > longest_expression) {
        throw Mistake(fmt::format("an expression may have at most {} characters", longest_expression));
    }
    return Parser(text, code, names).whole();
}

bool is_name(std::string_view text) {
    return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_name_character) &&
           std::ranges::count(keywords, text) == 0;
}

std::optional<Wide> parse_integer(std::string_view text) {
    const bool is_negative = text.starts_with('-');
    std::string digits(text.substr(is_negative ? 1 : 0));
    if (digits.empty() || !is_digit(digits[0])) {
        return std::nullopt;
    }
    std::erase(digits, '_');
    const int mark = digits.size() > 2 && digits[0] == '0' ? std::tolower(digits[1]) : 0;
    const int base = mark == 'x' ? 16 : mark == 'b' ? 2 : 10;
    std::uint64_t value = 0;
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(digits.data() + (base == 10 ? 0 : 2), end, value, base);
    if (result.ec != std::errc() || result.ptr != end || (is_negative && value > INT64_MAX)) {
        return std::nullopt;
    }
    return is_negative ? -Wide{value} : Wide{value};
}

Wide characters_as_number(std::string_view characters) {
    if (characters.empty() || characters.size() > 8) {
        throw Mistake("text that is compared must have 1 to 8 characters");
    }
    Wide number = 0;
    for (const char character : characters) {
        number = number << 8 | static_cast<unsigned char>(character);
    }
    return number;
}

}  // namespace weir::format::decoding
