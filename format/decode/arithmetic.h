#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <stdexcept>

#include "format/decode/code.h"
#include "format/table.h"

// The values of expressions. Each integer has a range that is worked out when the description is compiled.
// The range chooses a column's type, and tells where a result must be checked for overflow.

namespace weir::format::decoding {

/// A mistake in a description. Whoever catches it adds the place.
class Mistake : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
};

using Wide = __int128;

/// Both ends are inside. The range of a value fits either a signed or an unsigned 64-bit integer.
struct Range {
    Wide least = 0;
    Wide most = 0;

    static constexpr Range of_bits(unsigned bits, bool is_signed = false) {
        return is_signed ? Range{-(Wide{1} << (bits - 1)), (Wide{1} << (bits - 1)) - 1}
                         : Range{0, (Wide{1} << bits) - 1};
    }

    bool is_signed() const { return least < 0; }
    bool contains(const Range& other) const { return least <= other.least && other.most <= most; }
    bool fits_64_bits() const { return of_bits(64, is_signed()).contains(*this); }
    Range with(const Range& other) const {
        return {std::min(least, other.least), std::max(most, other.most)};
    }
    bool operator==(const Range&) const = default;
};

/// How a number lies in memory.
struct Element {
    /// The bits that it takes. Unless they are whole bytes, it is one of a packed list.
    unsigned size = 8;
    /// The bits of it that count.
    unsigned low = 0;
    unsigned width = 8;
    bool is_signed = false;
    bool is_float = false;
    bool is_big_endian = false;

    /// The element that is a column's own.
    static Element of(ColumnType type);
    bool is_packed() const { return size % 8 != 0; }
    /// Tells elements apart at run time.
    Register id() const;
    auto operator<=>(const Element&) const = default;
};

/// A number, or a list of numbers that still lie in their frame.
struct Operand {
    enum class Precision { integer, f32, f64 };

    /// An i64, or for either kind of float a double. Of a list: how many numbers it has.
    Register value = "0";
    /// These two describe the number, or those of a list.
    Range range;
    Precision precision = Precision::integer;
    /// Where the value is not known, it may lie outside its range.
    Register known = "true";
    /// Whether it rests on state from before a loss.
    Register stale = "false";
    /// The framer cannot know it.
    bool is_hidden = false;
    /// The size of the field that it was read from, or 0.
    unsigned field_bits = 0;

    /// The kinds of element that a list may have, and the id of the one that it has.
    std::set<Element> elements;
    Register element = "0";
    /// Number i of a list is number `first` + i from the address `base`, with `stride` bytes between two.
    Register base = "null";
    Register first = "0";
    Register stride = "0";

    bool is_list() const { return !elements.empty(); }
    bool is_float() const { return precision != Precision::integer; }
    bool is_constant() const { return !is_list() && !is_float() && range.least == range.most; }
    std::string_view type() const { return is_float() && !is_list() ? "double" : "i64"; }

    /// Makes the range and the precision cover those of `other` too. Throws Mistake if none can.
    void widen_for(const Operand& other);
    /// The smallest type that holds it.
    ColumnType column_type() const;
};

Operand constant(Wide value);
Operand float_constant(double value);
Operand unknown_value();
/// `count` numbers that lie end to end from the address `base` on.
Operand list_of(const Element& element, const Register& base, const Register& count);

/// Writes the code of operations. A result that does not exist, or does not fit 64 bits, is unknown. An
/// operation that does not go with its operands throws Mistake.
class Arithmetic {
public:
    explicit Arithmetic(Code& code) : code_(code) {}

    /// `sign` is one of Python's binary operators, such as "//", "<=" or "and".
    Operand binary(std::string_view sign, const Operand& left, const Operand& right);
    Operand choose(const Operand& condition, const Operand& yes, const Operand& no);
    /// An i1 that says whether the number is not 0.
    Register truth(const Operand& number);
    Operand from_truth(const Register& truth, const Operand& origin = {});

    /// The same integer, which is unknown where it lies outside `range`.
    Operand narrowed(Operand number, Range range);
    Operand to_float(Operand number);
    Operand cast(const Operand& number, ColumnType type);
    /// One of LLVM's functions of a float, such as "sqrt".
    Operand float_function(std::string_view name, const Operand& number);

    Operand bits(const Operand& number, unsigned low, unsigned width, bool is_signed = false);
    Operand from_gray(const Operand& number);
    Operand from_bcd(const Operand& number);
    Operand bit_count(const Operand& number);

    /// Reads a number. For a packed element, `address` is the start of the list and `index` its place there.
    Operand load(const Element& element, const Register& address, const Register& index = "0");
    /// Writes a number as `type`, or 0 if it is unknown.
    void store(const Operand& number, ColumnType type, const Register& array, const Register& index);

    /// Calls `use` once for each kind of element that the list may have, in a branch of its own.
    void for_each_element(const Operand& list, const std::function<void(const Element&)>& use);
    /// The number at an index that is known to lie inside the list.
    Operand load_from(const Operand& list, const Element& element, const Register& index);
    Operand size(const Operand& list);
    Operand item(const Operand& list, const Operand& index);
    /// The numbers from `first` to `last`, both included.
    Operand part(const Operand& list, const Operand& first, const Operand& last);
    /// `name` is "sum", "min" or "max".
    Operand reduce(std::string_view name, const Operand& list);

private:
    Operand result_of(const Operand& left, const Operand& right);
    Operand on_floats(std::string_view sign, const Operand& left, const Operand& right);
    Operand add_or_multiply(std::string_view sign, const Operand& left, const Operand& right);
    Operand divide(bool wants_rest, const Operand& left, const Operand& right);
    Operand bitwise(std::string_view sign, const Operand& left, const Operand& right);
    Operand compare(std::string_view sign, const Operand& left, const Operand& right);
    Operand logic(bool is_and, const Operand& left, const Operand& right);
    Register to_wide(const Operand& number);
    Register is_inside(const Register& wide, Range range);
    Register load_packed(const Element& element, const Register& address, const Register& index);

    Code& code_;
};

}  // namespace weir::format::decoding
