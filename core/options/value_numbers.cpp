// How a Value reads numbers and units. Whole numbers never pass through a double, so all 64 bits are exact.
// That is why no library parses the units: those for quantities compute in floating point.

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>

#include "core/options/value.h"
#include "core/text.h"

namespace weir {
namespace {

__extension__ using Wide = unsigned __int128;

constexpr std::string_view a_count = "a whole number";
constexpr std::string_view a_number = "a number";
constexpr std::string_view a_size = "a size such as 64 MiB";
constexpr std::string_view a_time = "a time such as 250 ms";
constexpr std::string_view a_rate = "a rate such as 10 kHz, 1.5 GB/s or 10 Gbit/s";

/// digits x 10^exponent.
struct Decimal {
    Wide digits = 0;
    int exponent = 0;
    bool negative = false;
    /// As the user wrote it, without the sign.
    std::string_view written;

    double to_double() const {
        // Through text, since only from_chars rounds correctly.
        const std::string text = fmt::format("{}e{}", digits, exponent);
        double number = HUGE_VAL;
        std::from_chars(text.data(), text.data() + text.size(), number);
        return negative ? -number : number;
    }
};

struct Unit {
    /// The unit's spellings in lower case, each with a space on both sides.
    std::string_view names;
    std::uint64_t factor;
};

constexpr std::uint64_t giga = 1'000'000'000;

constexpr Unit prefixes[] = {
    {"  ", 1},          {" k kilo ", 1000},        {" m mega ", 1'000'000},
    {" g giga ", giga}, {" t tera ", 1000 * giga}, {" ki kibi ", kib},
    {" mi mebi ", mib}, {" gi gibi ", gib},        {" ti tebi ", 1024 * gib},
};

constexpr Unit time_units[] = {
    {" ns nsec nanosecond nanoseconds ", 1},
    {" us \u00b5s \u03bcs usec microsecond microseconds ", 1000},
    {" ms msec millisecond milliseconds ", 1'000'000},
    {" s sec secs second seconds ", giga},
    {" m min mins minute minutes ", 60 * giga},
    {" h hr hrs hour hours ", 3600 * giga},
    {" d day days ", 86400 * giga},
};

std::optional<std::uint64_t> look_up(std::span<const Unit> units, std::string_view name) {
    const std::string word = fmt::format(" {} ", name);
    for (const Unit& unit : units) {
        if (unit.names.find(word) != std::string_view::npos) {
            return unit.factor;
        }
    }
    return std::nullopt;
}

/// The factor of `unit`, if it consists of an optional prefix and one of `bases`.
std::optional<std::uint64_t> prefixed(std::string_view unit, std::initializer_list<std::string_view> bases) {
    for (const std::string_view base : bases) {
        if (unit.ends_with(base)) {
            if (const auto factor = look_up(prefixes, unit.substr(0, unit.size() - base.size()))) {
                return factor;
            }
        }
    }
    return std::nullopt;
}

unsigned digit_value(char c) {
    if (c >= '0' && c <= '9') {
        return static_cast<unsigned>(c - '0');
    }
    const char lower = static_cast<char>(c | 0x20);
    return lower >= 'a' && lower <= 'f' ? static_cast<unsigned>(lower - 'a' + 10) : 16;
}

/// Parses one scalar. Errors name the scalar's place.
class Reader {
public:
    Reader(const Value& value, std::string text, std::string_view wanted)
        : value_(value), text_(std::move(text)), rest_(trimmed(text_)), wanted_(wanted) {}

    bool done() const { return rest_.empty(); }

    [[noreturn]] void refuse(std::string_view why = {}) const {
        value_.fail(fmt::format("expected {}, but found {}{}{}", wanted_, value_.describe(),
                                why.empty() ? "" : ": ", why));
    }

    Decimal number() {
        Decimal number;
        number.negative = !take("+") && take("-");
        const std::string_view start = rest_;
        const unsigned base = take_base();
        int length = take_digits(number.digits, base);
        if (base == 10 && take(".")) {
            number.exponent = -take_digits(number.digits, 10);
            length -= number.exponent;
        }
        if (length == 0) {
            refuse();
        }
        if (base == 10) {
            number.exponent += take_exponent();
        }
        number.written = start.substr(0, start.size() - rest_.size());
        if (rest_.starts_with(',')) {
            refuse("a comma may mark thousands or decimals, so write 1000, 1_000 or 1.5");
        }
        skip_spaces();
        return number;
    }

    /// Checks that nothing follows the number, and that other programs would not read it differently.
    void check_bare(const Decimal& number, bool whole) const {
        const std::string_view text = number.written;
        if (!done()) {
            refuse();
        }
        if (text.size() > 1 && text[0] == '0' && text.find_first_not_of("0123456789_") == text.npos) {
            refuse("a leading zero may mean octal, so leave it out, or write 0x for hex or 0o for octal");
        }
        const std::size_t point = text.find('.');
        if (whole && point <= 3 && text[0] != '0' && text.size() == point + 4 && number.exponent == -3) {
            refuse("the point may mark thousands or decimals, so write the number without it");
        }
    }

    /// Takes the text up to the next digit, without spaces.
    std::string unit() {
        std::string unit;
        for (skip_spaces(); !done() && digit_value(rest_[0]) >= 10 && rest_[0] != '.'; skip_spaces()) {
            unit += rest_[0];
            rest_.remove_prefix(1);
        }
        return unit;
    }

    /// number x factor. A fraction is refused when `factor` is 1, and otherwise cut off.
    std::uint64_t times(const Decimal& number, std::uint64_t factor) const {
        Wide result = 0;
        if (number.negative && number.digits != 0) {
            refuse("it cannot be negative");
        }
        if (__builtin_mul_overflow(number.digits, factor, &result)) {
            refuse("it has too many digits");
        }
        for (int i = 0; i < number.exponent && result <= UINT64_MAX; ++i) {
            result *= 10;
        }
        for (int i = 0; i > number.exponent; --i) {
            if (result % 10 != 0 && (factor == 1 || result < 10)) {
                refuse(factor == 1 ? "it has a fraction" : "it is too small");
            }
            result /= 10;
        }
        if (result > UINT64_MAX) {
            refuse("it is too large");
        }
        return static_cast<std::uint64_t>(result);
    }

private:
    bool take(std::string_view start) {
        const bool found = rest_.starts_with(start);
        rest_.remove_prefix(found ? start.size() : 0);
        return found;
    }

    /// Text that was pasted from a page often has no-break spaces.
    void skip_spaces() {
        while (take(" ") || take("\t") || take("\u00a0") || take("\u202f") || take("\u2009")) {
        }
    }

    unsigned take_base() {
        // A following digit distinguishes the binary number 0b1 from the size 0B.
        if (rest_.size() < 3 || rest_[0] != '0') {
            return 10;
        }
        const char letter = static_cast<char>(rest_[1] | 0x20);
        const unsigned base = letter == 'x' ? 16 : letter == 'o' ? 8 : letter == 'b' ? 2 : 0;
        if (digit_value(rest_[2]) >= base) {
            return 10;
        }
        rest_.remove_prefix(2);
        return base;
    }

    int take_digits(Wide& digits, unsigned base) {
        int length = 0;
        for (; !done(); rest_.remove_prefix(1)) {
            if (rest_[0] == '_' && length != 0) {
                continue;
            }
            const unsigned digit = digit_value(rest_[0]);
            if (digit >= base) {
                break;
            }
            if (digits >> 120 != 0) {
                refuse("it has too many digits");
            }
            digits = digits * base + digit;
            ++length;
        }
        return length;
    }

    int take_exponent() {
        if (!take("e") && !take("E")) {
            return 0;
        }
        const bool negative = !take("+") && take("-");
        Wide digits = 0;
        if (take_digits(digits, 10) == 0 || digits > 999) {
            refuse();
        }
        return negative ? -static_cast<int>(digits) : static_cast<int>(digits);
    }

    const Value& value_;
    const std::string text_;
    std::string_view rest_;
    std::string_view wanted_;
};

/// Bytes a second in one `unit`, such as "GB/s" or "Mbps".
double byte_rate_factor(const Reader& reader, const std::string& unit) {
    const std::string lower = lower_case(unit);
    if (const auto factor = prefixed(lower, {"bit/s", "bits/s", "bit/sec", "bits/sec"})) {
        return static_cast<double>(*factor) / 8;
    }
    if (const auto factor = prefixed(lower, {"byte/s", "bytes/s", "byte/sec", "bytes/sec"})) {
        return static_cast<double>(*factor);
    }
    const auto factor = prefixed(lower, {"b/s", "b/sec", "bps"});
    if (!factor) {
        reader.refuse();
    }
    // Only letter case distinguishes bits from bytes. Trust it only if the user evidently chose it with care.
    const std::size_t b = lower.rfind('b');
    const bool binary = b != 0 && lower[b - 1] == 'i';
    if ((unit[b] == 'B' && !unit.ends_with("BPS")) || (binary && unit == lower)) {
        return static_cast<double>(*factor);
    }
    if (unit[b] == 'b' && !binary && (unit[0] != lower[0] || lower.ends_with("bps"))) {
        return static_cast<double>(*factor) / 8;
    }
    std::string prefix = lower.substr(0, b);
    if (!prefix.empty() && prefix != "k") {
        prefix[0] = static_cast<char>(prefix[0] - 'a' + 'A');
    }
    reader.refuse(fmt::format("that may be bits or bytes, so write {0}bit/s or {0}B/s", prefix));
}

}  // namespace

std::uint64_t Value::as_count() const {
    if (kind_ == Kind::count) {
        return count_;
    }
    Reader reader(*this, scalar(a_count), a_count);
    const Decimal number = reader.number();
    reader.check_bare(number, true);
    return reader.times(number, 1);
}

double Value::as_number() const {
    if (kind_ == Kind::number) {
        return number_;
    }
    Reader reader(*this, scalar(a_number), a_number);
    const Decimal number = reader.number();
    reader.check_bare(number, false);
    const double result = number.to_double();
    if (!std::isfinite(result)) {
        reader.refuse("it is out of range");
    }
    return result;
}

ByteCount Value::as_size() const {
    Reader reader(*this, scalar(a_size), a_size);
    const Decimal number = reader.number();
    if (reader.done()) {
        reader.check_bare(number, true);
        return reader.times(number, 1);
    }
    const std::string unit = lower_case(reader.unit());
    // "64Mi" can only be binary, but programs disagree on "64M".
    const auto factor =
        unit.ends_with('i') ? look_up(prefixes, unit) : prefixed(unit, {"b", "byte", "bytes"});
    if (!factor && unit.size() == 1 && look_up(prefixes, unit)) {
        reader.refuse(fmt::format("write {0}iB for powers of 1024 or {0}B for powers of 1000",
                                  static_cast<char>(unit[0] - 'a' + 'A')));
    }
    if (!factor || !reader.done()) {
        reader.refuse();
    }
    return reader.times(number, *factor);
}

Duration Value::as_duration() const {
    Reader reader(*this, scalar(a_time), a_time);
    // Half of the clock's range, so that adding a time to the present cannot overflow.
    constexpr Wide longest = Wide{1} << 62;
    Wide total = 0;
    std::uint64_t last_factor = UINT64_MAX;
    do {
        const Decimal number = reader.number();
        if (reader.done() && number.digits == 0 && last_factor == UINT64_MAX) {
            break;
        }
        if (reader.done()) {
            reader.refuse("it needs a unit: ns, us, ms, s, min, h or d");
        }
        const auto factor = look_up(time_units, lower_case(reader.unit()));
        if (!factor || *factor >= last_factor) {
            reader.refuse();
        }
        last_factor = *factor;
        total += reader.times(number, *factor);
    } while (!reader.done());
    if (total > longest) {
        reader.refuse("it is too large");
    }
    return Duration(static_cast<Duration::rep>(total));
}

Rate Value::as_rate() const {
    Reader reader(*this, scalar(a_rate), a_rate);
    const Decimal number = reader.number();
    Rate rate{Rate::Of::frames, number.to_double()};
    if (reader.done()) {
        reader.check_bare(number, false);
    }
    const std::string unit = reader.unit();
    if (const auto factor = prefixed(lower_case(unit), {"hz", "fps", "frames/s", "frame/s"})) {
        rate.per_second *= static_cast<double>(*factor);
    } else if (!unit.empty() && lower_case(unit) != "/s") {
        rate = {Rate::Of::bytes, rate.per_second * byte_rate_factor(reader, unit)};
    }
    if (!reader.done()) {
        reader.refuse();
    }
    if (rate.per_second <= 0 || !std::isfinite(rate.per_second)) {
        reader.refuse("it must be above zero, and finite");
    }
    return rate;
}

}  // namespace weir
