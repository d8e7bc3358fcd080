#include "format/decode/cursor.h"

#include <utility>

#include "format/decode/program.h"

namespace weir::format::decoding {
namespace {

constexpr Range byte_counts = Range::of_bits(32);

}  // namespace

Cursor::Cursor(Code& code, Register bytes, Register size, bool is_open, Blame blame)
    : code_(code),
      bytes_(std::move(bytes)),
      size_(std::move(size)),
      is_open_(is_open),
      blame_(std::move(blame)),
      position_(code.variable("0")),
      limit_(size_) {}

Operand Cursor::position() {
    return {.value = code_.get(position_), .range = byte_counts};
}

Operand Cursor::remaining() {
    if (is_open_ && regions_ == 0) {
        throw Mistake(
            "these steps must find the end themselves, so `to_end` and `remaining` work only inside "
            "`within`");
    }
    return {.value = code_.op("sub i64 {}, {}", limit_, code_.get(position_)), .range = byte_counts};
}

Register Cursor::count(const Operand& number) {
    if (number.is_list() || number.is_float()) {
        throw Mistake("this must be a whole number; // divides without a fraction");
    }
    if (number.range.most < 0 || number.range.least > byte_counts.most) {
        throw Mistake("this must be from 0 to 2^32 - 1");
    }
    // The check does not trust the range, since every bound of the frame rests on it.
    const Register is_small = code_.op("icmp ule i64 {}, {}", number.value, byte_counts.most);
    code_.require(code_.both(number.known, is_small),
                  blame_("has a number that is unknown, negative or too large"));
    return number.value;
}

/// Sizes stay below 2^64 - 2^33, so the sum cannot wrap.
Register Cursor::fits(const Register& offset, const Register& size, const Register& limit) {
    return code_.op("icmp ule i64 {}, {}", code_.op("add nuw i64 {}, {}", offset, size), limit);
}

Register Cursor::take(const Register& size, const std::optional<Register>& at) {
    const Register offset = at ? *at : code_.get(position_);
    const bool may_grow = is_open_ && (at || regions_ == 0);
    code_.require(fits(offset, size, at ? size_ : limit_),
                  may_grow ? Program::needs_more : blame_(past_the_end));
    if (!at) {
        code_.set(position_, code_.op("add i64 {}, {}", offset, size));
        ++moves_;
    }
    return code_.address(bytes_, offset);
}

void Cursor::seek(const Register& offset, bool may_go_back) {
    if (may_go_back) {
        code_.set(position_, "0");
    } else {
        code_.require(code_.op("icmp uge i64 {}, {}", offset, code_.get(position_)),
                      blame_("goes back inside a loop"));
    }
    take(code_.op("sub i64 {}, {}", offset, code_.get(position_)));
}

void Cursor::within(const Register& size, const std::function<void()>& body) {
    const Register start = code_.get(position_);
    take(size);
    const Register end = code_.get(position_);
    const Register outer = std::exchange(limit_, end);
    const std::size_t moves = moves_;
    code_.set(position_, start);
    ++regions_;
    body();
    --regions_;
    code_.set(position_, end);
    limit_ = outer;
    moves_ = moves;
}

void Cursor::count_rounds(const Register& rounds) {
    if (is_open_) {
        const Register total = code_.word("%words", "1");
        code_.set(total, code_.op("add i64 {}, {}", code_.get(total), rounds));
    }
}

Operand Cursor::ahead(const Operand& distance) {
    const Register offset = code_.op("add i64 {}, {}", code_.get(position_), count(distance));
    const Register is_inside = code_.op("icmp ult i64 {}, {}", offset, limit_);
    if (is_open_ && regions_ == 0) {
        const Register is_closed = code_.op("icmp ne i64 {}, 0", code_.get("%words"));
        code_.require(code_.either(is_inside, is_closed), Program::needs_more);
    }
    const Register nothing = code_.variable("0", "i8");
    Operand byte = math_.load({}, code_.choose(is_inside, code_.address(bytes_, offset), nothing, "i8*"));
    byte.known = is_inside;
    return byte;
}

Register Cursor::matches(const Register& address, std::string_view bytes) {
    Register all = "true";
    for (std::size_t index = 0; index < bytes.size(); ++index) {
        const Register byte = code_.get(code_.address(address, std::to_string(index)), "i8");
        all = code_.both(all, code_.op("icmp eq i8 {}, {:d}", byte, static_cast<signed char>(bytes[index])));
    }
    return all;
}

void Cursor::expect(std::string_view bytes) {
    code_.require(matches(take(std::to_string(bytes.size())), bytes), blame_("finds other bytes"));
}

void Cursor::skip_past(std::string_view bytes) {
    const std::string top = code_.new_label();
    const std::string end = code_.new_label();
    code_.jump(top);
    code_.begin(top);
    count_rounds("1");
    const Register start = code_.get(position_);
    code_.enter_if(code_.negated(matches(take(std::to_string(bytes.size())), bytes)), end);
    code_.set(position_, code_.op("add i64 {}, 1", start));
    code_.jump(top);
    code_.begin(end);
}

Operand Cursor::read(const Element& element, const std::optional<Register>& at) {
    return math_.load(element, take(std::to_string(element.size / 8), at));
}

Operand Cursor::read_decimal(unsigned digits, const std::optional<Register>& at) {
    const Register address = take(std::to_string(digits), at);
    Operand number = constant(0);
    Register is_padding = "true";
    for (unsigned index = 0; index < digits; ++index) {
        const Operand character = math_.load({}, code_.address(address, std::to_string(index)));
        const Register is_space = code_.op("icmp eq i64 {}, {:d}", character.value, ' ');
        is_padding = index + 1 == digits ? "false" : code_.both(is_padding, is_space);
        const Register value =
            code_.choose(is_padding, "0", code_.op("sub i64 {}, {:d}", character.value, '0'));
        code_.require(code_.op("icmp ult i64 {}, 10", value), blame_("finds something other than digits"));
        number =
            math_.binary("+", math_.binary("*", number, constant(10)), {.value = value, .range = {0, 9}});
    }
    return number;
}

Operand Cursor::read_list(const Element& element, const std::optional<Register>& count,
                          const std::optional<Register>& stride, const std::optional<Register>& at) {
    Operand list = list_of(element, "null", "0");
    list.stride = stride.value_or(list.stride);
    // All of this is in bits, so that it holds for packed numbers too.
    const Register step = stride ? code_.op("mul i64 {}, 8", *stride) : std::to_string(element.size);
    if (stride) {
        const Register is_wide = code_.op("icmp uge i64 {}, {}", step, element.size);
        code_.require(code_.both(is_wide, code_.op("icmp ult i64 {}, {}", step, 1U << 31U)),
                      blame_("has a stride that is too small or too large"));
    }
    const Register gap = code_.op("sub i64 {}, {}", step, element.size);
    if (count) {
        list.value = *count;
    } else {
        Register room = remaining().value;
        if (at) {
            code_.require(code_.op("icmp ule i64 {}, {}", *at, limit_), blame_(past_the_end));
            room = code_.op("sub i64 {}, {}", limit_, *at);
        }
        const Register bits = code_.op("add i64 {}, {}", code_.op("mul i64 {}, 8", room), gap);
        list.value = this->count({.value = code_.op("udiv i64 {}, {}", bits, step), .range = byte_counts});
        if (!stride && !element.is_packed()) {
            code_.require(code_.op("icmp eq i64 {}, 0", code_.op("urem i64 {}, {}", bits, step)),
                          blame_("ends inside a number"));
        }
    }
    // The gap after the last number need not be there, unless the position must pass it.
    Register bits = code_.op("mul i64 {}, {}", list.value, step);
    if (at || !count) {
        bits = code_.choose(code_.op("icmp eq i64 {}, 0", list.value), "0",
                            code_.op("sub i64 {}, {}", bits, gap));
    }
    list.base = take(code_.op("lshr i64 {}, 3", code_.op("add i64 {}, 7", bits)), at);
    if (!at && !count) {
        code_.set(position_, limit_);
    }
    return list;
}

}  // namespace weir::format::decoding
