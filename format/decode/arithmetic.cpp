#include "format/decode/arithmetic.h"

#include <fmt/format.h>

#include <array>

namespace weir::format::decoding {
namespace {

constexpr Range any_signed = Range::of_bits(64, true);
constexpr Range any_unsigned = Range::of_bits(64);
/// No list is longer, since a frame has at most 1 GiB.
constexpr Range list_sizes = Range::of_bits(33);

unsigned bits_for(Wide most) {
    return std::bit_width(static_cast<std::uint64_t>(most));
}

Wide saturated_product(Wide one, Wide other) {
    Wide product = 0;
    const Wide huge = Wide{1} << 100;
    return __builtin_mul_overflow(one, other, &product) ? ((one < 0) == (other < 0) ? huge : -huge) : product;
}

Wide floor_quotient(Wide dividend, Wide divisor) {
    return dividend / divisor - (dividend % divisor < 0 ? 1 : 0);
}

void require_number(const Operand& operand) {
    if (operand.is_list()) {
        throw Mistake(
            "a list is not a number: take one of it, as in samples[0], or use sum(), min(), max() "
            "or size()");
    }
}

void require_integer(const Operand& operand, std::string_view purpose) {
    require_number(operand);
    if (operand.is_float()) {
        throw Mistake(fmt::format("{} needs a whole number; // divides without a fraction", purpose));
    }
}

/// A value that its range leaves no choice about needs no register.
Operand folded(Operand number) {
    if (number.is_constant()) {
        number.value = constant(number.range.least).value;
    }
    return number;
}

}  // namespace

Element Element::of(ColumnType type) {
    const auto bits = static_cast<unsigned>(8 * size_of(type));
    return {.size = bits,
            .width = bits,
            .is_signed = format::is_signed(type) && !format::is_float(type),
            .is_float = format::is_float(type)};
}

Register Element::id() const {
    return fmt::format("{}{:02}{:02}{:d}{:d}{:d}", size, low, width, is_signed, is_float, is_big_endian);
}

void Operand::widen_for(const Operand& other) {
    if (is_list() != other.is_list()) {
        throw Mistake("it is a list in one place and a number in another");
    }
    range = range.with(other.range);
    precision = precision == other.precision ? precision : Precision::f64;
    if (!is_float() && !range.fits_64_bits()) {
        throw Mistake("it may be negative in one place and over 2^63 in another: choose with i64() or u64()");
    }
    elements.insert(other.elements.begin(), other.elements.end());
    field_bits = field_bits == other.field_bits ? field_bits : 0;
    is_hidden |= other.is_hidden;
}

ColumnType Operand::column_type() const {
    if (is_float()) {
        return precision == Precision::f32 ? ColumnType::f32 : ColumnType::f64;
    }
    unsigned step = 0;
    while (!Range::of_bits(8U << step, range.is_signed()).contains(range)) {
        ++step;
    }
    return static_cast<ColumnType>(
        static_cast<unsigned>(range.is_signed() ? ColumnType::i8 : ColumnType::u8) + step);
}

Operand constant(Wide value) {
    return {.value = std::to_string(static_cast<std::int64_t>(value)), .range = {value, value}};
}

Operand float_constant(double value) {
    return {.value = fmt::format("0x{:016X}", std::bit_cast<std::uint64_t>(value)),
            .precision = Operand::Precision::f64};
}

Operand unknown_value() {
    return {.known = "false"};
}

Operand list_of(const Element& element, const Register& base, const Register& count) {
    return {.value = count,
            .range = element.is_float ? Range{} : Range::of_bits(element.width, element.is_signed),
            .precision = !element.is_float    ? Operand::Precision::integer
                         : element.size == 32 ? Operand::Precision::f32
                                              : Operand::Precision::f64,
            .elements = {element},
            .element = element.id(),
            .base = base,
            .stride = std::to_string(element.size / 8)};
}

Operand Arithmetic::result_of(const Operand& left, const Operand& right) {
    return {.known = code_.both(left.known, right.known),
            .stale = code_.either(left.stale, right.stale),
            .is_hidden = left.is_hidden || right.is_hidden};
}

Register Arithmetic::to_wide(const Operand& number) {
    return code_.op("{} i64 {} to i128", number.range.is_signed() ? "sext" : "zext", number.value);
}

Register Arithmetic::is_inside(const Register& wide, Range range) {
    const Register above = code_.op("icmp sge i128 {}, {}", wide, range.least);
    return code_.both(above, code_.op("icmp sle i128 {}, {}", wide, range.most));
}

Operand Arithmetic::narrowed(Operand number, Range range) {
    if (!range.contains(number.range)) {
        number.known = code_.both(number.known, is_inside(to_wide(number), range));
        number.range = {std::clamp(number.range.least, range.least, range.most),
                        std::clamp(number.range.most, range.least, range.most)};
    }
    return number;
}

Operand Arithmetic::to_float(Operand number) {
    require_number(number);
    if (!number.is_float()) {
        number.value =
            code_.op("{} i64 {} to double", number.range.is_signed() ? "sitofp" : "uitofp", number.value);
        number.precision = Operand::Precision::f64;
        number.field_bits = 0;
    }
    return number;
}

Operand Arithmetic::float_function(std::string_view name, const Operand& number) {
    Operand result = to_float(number);
    result.value = code_.call(name, "double", result.value);
    result.known = code_.both(result.known, code_.op("fcmp ord double {}, 0.0", result.value));
    return result;
}

Operand Arithmetic::cast(const Operand& number, ColumnType type) {
    require_number(number);
    if (is_float(type)) {
        Operand result = to_float(number);
        if (type == ColumnType::f32) {
            result.value =
                code_.op("fpext float {} to double", code_.op("fptrunc double {} to float", result.value));
        }
        result.precision = type == ColumnType::f32 ? Operand::Precision::f32 : Operand::Precision::f64;
        return result;
    }
    Operand result = number;
    if (number.is_float()) {
        result = float_function("floor", number);
        const Register fits = code_.op("fcmp olt double {}, {}", code_.call("fabs", "double", result.value),
                                       float_constant(0x1p63).value);
        result.known = code_.both(result.known, fits);
        result.value = code_.op("fptosi double {} to i64", code_.choose(fits, result.value, "0.0", "double"));
        result.precision = Operand::Precision::integer;
        result.range = any_signed;
    }
    const Range range = Range::of_bits(static_cast<unsigned>(8 * size_of(type)), is_signed(type));
    result = narrowed(result, range);
    result.range = range;
    result.field_bits = 0;
    return result;
}

Register Arithmetic::truth(const Operand& number) {
    require_number(number);
    return number.is_float() ? code_.op("fcmp une double {}, 0.0", number.value)
                             : code_.op("icmp ne i64 {}, 0", number.value);
}

Operand Arithmetic::from_truth(const Register& truth, const Operand& origin) {
    Operand result = result_of(origin, {});
    result.value = code_.op("zext i1 {} to i64", truth);
    result.range = {0, 1};
    return result;
}

Operand Arithmetic::binary(std::string_view sign, const Operand& left, const Operand& right) {
    require_number(left);
    require_number(right);
    if (sign == "and" || sign == "or") {
        return logic(sign == "and", left, right);
    }
    if (sign == "==" || sign == "!=" || sign == "<" || sign == "<=" || sign == ">" || sign == ">=") {
        return compare(sign, left, right);
    }
    const bool takes_floats = sign == "+" || sign == "-" || sign == "*";
    if (sign == "/" || (takes_floats && (left.is_float() || right.is_float()))) {
        return on_floats(sign, to_float(left), to_float(right));
    }
    require_integer(left, fmt::format("'{}'", sign));
    require_integer(right, fmt::format("'{}'", sign));
    if (takes_floats) {
        return add_or_multiply(sign, left, right);
    }
    if (sign == "//" || sign == "%") {
        return divide(sign == "%", left, right);
    }
    if (sign != "<<" && sign != ">>") {
        return bitwise(sign, left, right);
    }
    const Operand places = narrowed(right, {0, 63});
    const Register amount = code_.op("and i64 {}, 63", places.value);
    if (sign == "<<") {
        Operand factor = places;
        factor.value = code_.op("shl i64 1, {}", amount);
        factor.range = {Wide{1} << places.range.least, Wide{1} << places.range.most};
        return add_or_multiply("*", left, factor);
    }
    Operand result = result_of(left, places);
    const Range& range = left.range;
    result.value = code_.op("{} i64 {}, {}", range.is_signed() ? "ashr" : "lshr", left.value, amount);
    result.range = Range{range.least >> places.range.least, range.most >> places.range.least}.with(
        {range.least >> places.range.most, range.most >> places.range.most});
    return folded(result);
}

Operand Arithmetic::on_floats(std::string_view sign, const Operand& left, const Operand& right) {
    Operand result = result_of(left, right);
    result.precision = Operand::Precision::f64;
    const char* name = sign == "+" ? "fadd" : sign == "-" ? "fsub" : sign == "*" ? "fmul" : "fdiv";
    result.value = code_.op("{} double {}, {}", name, left.value, right.value);
    if (sign == "/") {
        result.known = code_.both(result.known, truth(right));
    }
    return result;
}

Operand Arithmetic::add_or_multiply(std::string_view sign, const Operand& left, const Operand& right) {
    Operand result = result_of(left, right);
    const Range& one = left.range;
    const Range& other = right.range;
    if (sign == "*") {
        const auto [least, most] =
            std::minmax({saturated_product(one.least, other.least), saturated_product(one.least, other.most),
                         saturated_product(one.most, other.least), saturated_product(one.most, other.most)});
        result.range = {least, most};
    } else {
        result.range = sign == "+" ? Range{one.least + other.least, one.most + other.most}
                                   : Range{one.least - other.most, one.most - other.least};
    }
    const char* name = sign == "+" ? "add" : sign == "-" ? "sub" : "mul";
    result.value = code_.op("{} i64 {}, {}", name, left.value, right.value);
    if (!result.range.fits_64_bits()) {
        const Range all = Range::of_bits(64, result.range.is_signed());
        const Register wide_left = to_wide(left);
        const Register exact = code_.op("{} i128 {}, {}", name, wide_left, to_wide(right));
        result.known = code_.both(result.known, is_inside(exact, all));
        result.range = {std::clamp(result.range.least, all.least, all.most),
                        std::clamp(result.range.most, all.least, all.most)};
    }
    return folded(result);
}

/// The quotient is rounded down, and the rest has the sign of the divisor.
Operand Arithmetic::divide(bool wants_rest, const Operand& left, const Operand& right) {
    const bool is_positive = right.range.least > 0;
    if (right.is_constant() && is_positive &&
        std::has_single_bit(static_cast<std::uint64_t>(right.range.most))) {
        Operand operand = constant(wants_rest ? right.range.most - 1 : bits_for(right.range.most) - 1);
        operand.known = right.known;
        return binary(wants_rest ? "&" : ">>", left, operand);
    }
    const bool is_signed = left.range.is_signed() || right.range.is_signed();
    const Range allowed = is_signed ? Range{-any_signed.most, any_signed.most} : any_unsigned;
    const Operand dividend = narrowed(left, allowed);
    const Operand divisor = narrowed(right, allowed);
    Operand result = result_of(dividend, divisor);
    // The processor traps on a divisor of 0 and on the lowest number divided by -1, even if they are unknown.
    const Register usable = code_.both(result.known, truth(divisor));
    const Register by = right.is_constant() && is_positive ? constant(divisor.range.most).value
                                                           : code_.choose(usable, divisor.value, "1");
    result.known = is_positive ? result.known : usable;
    Register quotient = code_.op("{} i64 {}, {}", is_signed ? "sdiv" : "udiv", dividend.value, by);
    Register rest = code_.op("{} i64 {}, {}", is_signed ? "srem" : "urem", dividend.value, by);
    if (is_signed) {
        const Register signs_differ = code_.op("icmp slt i64 {}, 0", code_.op("xor i64 {}, {}", rest, by));
        const Register rounds = code_.both(signs_differ, code_.op("icmp ne i64 {}, 0", rest));
        quotient = code_.choose(rounds, code_.op("sub i64 {}, 1", quotient), quotient);
        rest = code_.choose(rounds, code_.op("add i64 {}, {}", rest, by), rest);
    }
    result.value = wants_rest ? rest : quotient;
    const Range& top = dividend.range;
    const Range& bottom = divisor.range;
    if (wants_rest) {
        result.range =
            Range{}.with({std::min<Wide>(bottom.least + 1, 0), std::max<Wide>(bottom.most - 1, 0)});
    } else if (is_positive) {
        result.range =
            Range{floor_quotient(top.least, bottom.least), floor_quotient(top.most, bottom.least)}.with(
                {floor_quotient(top.least, bottom.most), floor_quotient(top.most, bottom.most)});
    } else {
        const Wide largest = std::max(-top.least, top.most);
        result.range = {is_signed ? -largest : 0, largest};
    }
    return folded(result);
}

Operand Arithmetic::bitwise(std::string_view sign, const Operand& left, const Operand& right) {
    const bool masks = sign == "&" && (!left.range.is_signed() || !right.range.is_signed());
    const bool is_signed = !masks && (left.range.is_signed() || right.range.is_signed());
    Operand result = is_signed ? result_of(narrowed(left, any_signed), narrowed(right, any_signed))
                               : result_of(left, right);
    result.value = code_.op("{} i64 {}, {}",
                            sign == "&"   ? "and"
                            : sign == "|" ? "or"
                                          : "xor",
                            left.value, right.value);
    const auto largest = [](const Range& range) {
        return range.is_signed() ? any_unsigned.most : range.most;
    };
    result.range = is_signed ? any_signed
                   : masks   ? Range{0, std::min(largest(left.range), largest(right.range))}
                             : Range::of_bits(bits_for(left.range.most | right.range.most));
    return folded(result);
}

Operand Arithmetic::compare(std::string_view sign, const Operand& left, const Operand& right) {
    const std::string_view test = sign == "=="   ? "eq"
                                  : sign == "!=" ? "ne"
                                  : sign == "<"  ? "lt"
                                  : sign == "<=" ? "le"
                                  : sign == ">"  ? "gt"
                                                 : "ge";
    Register holds;
    if (left.is_float() || right.is_float()) {
        const Register one = to_float(left).value;
        holds =
            code_.op("fcmp {}{} double {}, {}", test == "ne" ? "u" : "o", test, one, to_float(right).value);
    } else {
        const Range all = left.range.with(right.range);
        const char* order = test == "eq" || test == "ne" ? "" : all.is_signed() ? "s" : "u";
        if (all.fits_64_bits()) {
            holds = code_.op("icmp {}{} i64 {}, {}", order, test, left.value, right.value);
        } else {
            const Register one = to_wide(left);
            holds = code_.op("icmp {}{} i128 {}, {}", order, test, one, to_wide(right));
        }
    }
    return from_truth(holds, result_of(left, right));
}

/// One side that is known may decide the result alone: `unknown and 0` is 0.
Operand Arithmetic::logic(bool is_and, const Operand& left, const Operand& right) {
    const Register one = truth(left);
    const Register other = truth(right);
    Operand result =
        from_truth(is_and ? code_.both(one, other) : code_.either(one, other), result_of(left, right));
    result.known = code_.either(result.known, code_.both(left.known, is_and ? code_.negated(one) : one));
    result.known = code_.either(result.known, code_.both(right.known, is_and ? code_.negated(other) : other));
    return result;
}

Operand Arithmetic::choose(const Operand& condition, const Operand& yes, const Operand& no) {
    require_number(yes);
    require_number(no);
    Operand result = yes.known == "false" ? no : yes;
    result.widen_for(no.known == "false" ? yes : no);
    const Register holds = truth(condition);
    const Register one = result.is_float() ? to_float(yes).value : yes.value;
    result.value = code_.choose(holds, one, result.is_float() ? to_float(no).value : no.value, result.type());
    result.known = code_.both(condition.known, code_.choose(holds, yes.known, no.known, "i1"));
    result.stale = code_.either(condition.stale, code_.choose(holds, yes.stale, no.stale, "i1"));
    result.is_hidden = condition.is_hidden || yes.is_hidden || no.is_hidden;
    return result;
}

Operand Arithmetic::bits(const Operand& number, unsigned low, unsigned width, bool is_signed) {
    require_integer(number, "taking bits");
    if (const unsigned all = number.field_bits != 0 ? number.field_bits : 64; low + width > all) {
        throw Mistake(fmt::format("there is no bit {}: the last one is {}", low + width - 1, all - 1));
    }
    Operand result = result_of(number, {});
    result.value = code_.op("{} i64 {}, {}", is_signed ? "ashr" : "lshr",
                            code_.op("shl i64 {}, {}", number.value, 64 - low - width), 64 - width);
    result.range = Range::of_bits(width, is_signed);
    result.field_bits = width;
    return result;
}

Operand Arithmetic::from_gray(const Operand& number) {
    require_integer(number, "Gray code");
    Operand result = narrowed(number, any_unsigned);
    for (unsigned places = 1; places < bits_for(result.range.most); places *= 2) {
        result = binary("^", result, binary(">>", result, constant(places)));
    }
    return result;
}

Operand Arithmetic::from_bcd(const Operand& number) {
    require_integer(number, "BCD");
    Operand digits = narrowed(number, any_unsigned);
    digits.field_bits = 0;
    Operand result = constant(0);
    for (unsigned digit = (std::max(bits_for(digits.range.most), 1U) + 3) / 4; digit-- > 0;) {
        const Operand tens = binary("*", result, constant(10));
        result = binary("+", tens, narrowed(bits(digits, 4 * digit, 4), {0, 9}));
    }
    return result;
}

Operand Arithmetic::bit_count(const Operand& number) {
    require_integer(number, "bit_count()");
    Operand result = result_of(narrowed(number, any_unsigned), {});
    result.value = code_.call("ctpop", "i64", number.value);
    result.range = {0, 64};
    return result;
}

/// Little-endian numbers fill each byte from its lowest bit on, and big-endian ones from its highest.
Register Arithmetic::load_packed(const Element& element, const Register& address, const Register& index) {
    const Register start = code_.op("mul i64 {}, {}", index, element.size);
    const Register first = code_.op("lshr i64 {}, 3", start);
    const Register last = code_.op("lshr i64 {}, 3", code_.op("add i64 {}, {}", start, element.size - 1));
    const unsigned bytes = (element.size + 14) / 8;
    Register word = "0";
    for (unsigned byte = 0; byte < bytes; ++byte) {
        const Register wanted = code_.op("add i64 {}, {}", first, byte);
        const Register offset = code_.choose(code_.op("icmp ult i64 {}, {}", wanted, last), wanted, last);
        const Register value = code_.op("zext i8 {} to i64", code_.get(code_.address(address, offset), "i8"));
        const unsigned shift = 8 * (element.is_big_endian ? bytes - 1 - byte : byte);
        word = code_.op("or i64 {}, {}", word, code_.op("shl i64 {}, {}", value, shift));
    }
    const Register skipped = code_.op("and i64 {}, 7", start);
    return code_.op(
        "lshr i64 {}, {}", word,
        element.is_big_endian ? code_.op("sub i64 {}, {}", 8 * bytes - element.size, skipped) : skipped);
}

Operand Arithmetic::load(const Element& element, const Register& address, const Register& index) {
    Operand word{.range = any_unsigned};
    if (element.is_packed()) {
        word.value = load_packed(element, address, index);
        return bits(word, element.low, element.width, element.is_signed);
    }
    const std::string type = fmt::format("i{}", element.size);
    word.value = code_.get(code_.address(address, "0", type), type);
    // LLVM swaps only an even number of bytes.
    const bool swaps_in_place = element.is_big_endian && element.size % 16 == 0;
    if (swaps_in_place) {
        word.value = code_.call("bswap", type, word.value);
    }
    if (element.is_float) {
        const bool is_single = element.size == 32;
        const Register number =
            code_.op("bitcast {} {} to {}", type, word.value, is_single ? "float" : "double");
        return {.value = is_single ? code_.op("fpext float {} to double", number) : number,
                .precision = is_single ? Operand::Precision::f32 : Operand::Precision::f64};
    }
    if (element.size < 64) {
        word.value = code_.op("zext {} {} to i64", type, word.value);
    }
    if (element.is_big_endian && !swaps_in_place && element.size > 8) {
        word.value = code_.op("lshr i64 {}, {}", code_.call("bswap", "i64", word.value), 64 - element.size);
    }
    return bits(word, element.low, element.width, element.is_signed);
}

void Arithmetic::store(const Operand& number, ColumnType type, const Register& array, const Register& index) {
    const std::size_t size = size_of(type);
    Register value = is_float(type) ? code_.choose(number.known, to_float(number).value, "0.0", "double")
                                    : code_.choose(number.known, number.value, "0");
    const std::string name = !is_float(type) ? fmt::format("i{}", 8 * size) : size == 4 ? "float" : "double";
    if (size < 8) {
        value = code_.op("{} {} to {}", is_float(type) ? "fptrunc double" : "trunc i64", value, name);
    }
    code_.set(code_.address(array, code_.op("mul i64 {}, {}", index, size), name), value, name);
}

void Arithmetic::for_each_element(const Operand& list, const std::function<void(const Element&)>& use) {
    for (const Element& element : list.elements) {
        const std::string next = code_.new_label();
        code_.enter_if(code_.both(list.known, code_.op("icmp eq i64 {}, {}", list.element, element.id())),
                       next);
        use(element);
        code_.jump(next);
        code_.begin(next);
    }
}

Operand Arithmetic::load_from(const Operand& list, const Element& element, const Register& index) {
    const Register place = code_.op("add i64 {}, {}", list.first, index);
    return element.is_packed()
               ? load(element, list.base, place)
               : load(element, code_.address(list.base, code_.op("mul i64 {}, {}", place, list.stride)));
}

Operand Arithmetic::size(const Operand& list) {
    Operand result = result_of(list, {});
    result.value = list.value;
    result.range = Range::of_bits(32);
    return result;
}

Operand Arithmetic::item(const Operand& list, const Operand& index) {
    require_integer(index, "an index");
    // A negative index counts from the end.
    const Operand place = index.range.is_signed()
                              ? choose(binary("<", index, constant(0)), binary("+", index, size(list)), index)
                              : index;
    Operand one = list;
    one.known = code_.both(code_.both(list.known, place.known),
                           code_.op("icmp ult i64 {}, {}", place.value, list.value));
    Operand result = result_of(one, index);
    result.range = list.range;
    result.precision = list.precision;
    const Register found = code_.variable(result.is_float() ? "0.0" : "0", result.type());
    for_each_element(one, [&](const Element& element) {
        const Operand number = load_from(list, element, place.value);
        code_.set(found, result.is_float() ? to_float(number).value : number.value, result.type());
    });
    result.value = code_.get(found, result.type());
    return result;
}

Operand Arithmetic::part(const Operand& list, const Operand& first, const Operand& last) {
    require_integer(first, "an index");
    require_integer(last, "an index");
    const Operand ends = result_of(narrowed(first, list_sizes), narrowed(last, list_sizes));
    const Register rising = code_.op("icmp ule i64 {}, {}", first.value, last.value);
    const Register inside = code_.both(rising, code_.op("icmp ult i64 {}, {}", last.value, list.value));
    Operand result = list;
    result.known = code_.both(code_.both(list.known, ends.known), inside);
    result.stale = code_.either(list.stale, ends.stale);
    result.is_hidden |= ends.is_hidden;
    result.first = code_.op("add i64 {}, {}", list.first, first.value);
    const Register count = code_.op("add i64 {}, 1", code_.op("sub i64 {}, {}", last.value, first.value));
    result.value = code_.choose(result.known, count, "0");
    return result;
}

Operand Arithmetic::reduce(std::string_view name, const Operand& list) {
    const bool is_sum = name == "sum";
    Operand result = result_of(list, {});
    result.precision = is_sum && list.is_float() ? Operand::Precision::f64 : list.precision;
    result.range = list.range;
    if (is_sum && !list.is_float()) {
        // Even a packed list that fills the largest frame cannot reach these ends.
        result.range = Range{}.with({list.range.least * (Wide{1} << 31), list.range.most * (Wide{1} << 31)});
        result.range.most = std::max<Wide>(result.range.most, list_sizes.most);
        if (!result.range.fits_64_bits()) {
            throw Mistake("sum() takes floats, and whole numbers of up to 32 bits");
        }
    }
    const Register total = code_.variable(result.is_float() ? "0.0" : "0", result.type());
    for_each_element(list, [&](const Element& element) {
        const auto number_at = [&](const Register& index) {
            const Operand number = load_from(list, element, index);
            return result.is_float() ? to_float(number) : number;
        };
        code_.loop(list.value, [&](const Register& index) {
            const Operand number = number_at(index);
            const Operand before{code_.get(total, result.type()), result.range, result.precision};
            Register after;
            if (is_sum) {
                after = code_.op("{} {}, {}", result.is_float() ? "fadd double" : "add i64", before.value,
                                 number.value);
            } else {
                const Register is_better = truth(compare(name == "min" ? "<" : ">", number, before));
                after = code_.choose(code_.either(code_.op("icmp eq i64 {}, 0", index), is_better),
                                     number.value, before.value, result.type());
            }
            code_.set(total, after, result.type());
        });
    });
    result.value = code_.get(total, result.type());
    result.known = is_sum ? list.known : code_.both(list.known, code_.op("icmp ne i64 {}, 0", list.value));
    return result;
}

}  // namespace weir::format::decoding
