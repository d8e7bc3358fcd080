#pragma once

#include "format/decode/arithmetic.h"

namespace weir::format::decoding {

/// Writes the code that moves through a frame's bytes. Every read that it allows lies inside the frame.
class Cursor {
public:
    static constexpr std::string_view past_the_end = "reads past the end";

    /// Gives the failure code for a complaint about the current step, such as "reads past the end".
    using Blame = std::function<std::int64_t(std::string_view complaint)>;

    /// With `is_open`, more bytes may follow these `size`, so a read past them asks for more.
    Cursor(Code& code, Register bytes, Register size, bool is_open, Blame blame);

    const Register& frame_size() const { return size_; }
    bool is_within() const { return regions_ != 0; }
    Operand position();
    /// The bytes up to the end of the frame, or of the innermost `within`. Throws Mistake while that is open.
    Operand remaining();
    /// How many steps so far can move the position. It tells whether a loop's body has any.
    std::size_t moves() const { return moves_; }

    /// The number as a count of bytes or items. The frame fails if it is unknown, negative or over 2^32 - 1.
    Register count(const Operand& number);
    /// Returns the address of `size` bytes. Without `at`, they are the next ones, and the position passes
    /// them.
    Register take(const Register& size, const std::optional<Register>& at = std::nullopt);
    void seek(const Register& offset, bool may_go_back);
    /// Runs `body` on the next `size` bytes, and then passes them.
    void within(const Register& size, const std::function<void()>& body);

    /// Reports work to the framer, which bounds what it spends on bytes that are no frame.
    void count_rounds(const Register& rounds);

    Operand ahead(const Operand& distance);
    void expect(std::string_view bytes);
    void skip_past(std::string_view bytes);

    Operand read(const Element& element, const std::optional<Register>& at);
    /// Reads digits, before which there may be spaces.
    Operand read_decimal(unsigned digits, const std::optional<Register>& at);
    /// Without a `count`, the list has as many numbers as fit.
    Operand read_list(const Element& element, const std::optional<Register>& count,
                      const std::optional<Register>& stride, const std::optional<Register>& at);

private:
    Register fits(const Register& offset, const Register& size, const Register& limit);
    Register matches(const Register& address, std::string_view bytes);

    Code& code_;
    Arithmetic math_{code_};
    Register bytes_;
    Register size_;
    bool is_open_;
    Blame blame_;
    /// The address of the position, which is never past `limit_`.
    Register position_;
    Register limit_;
    unsigned regions_ = 0;
    std::size_t moves_ = 0;
};

}  // namespace weir::format::decoding
