#pragma once

#include <optional>

#include "format/decode/arithmetic.h"

namespace weir::format::decoding {

/// What an expression can refer to.
class Names {
public:
    virtual ~Names() = default;

    virtual std::optional<Operand> find(const std::string& name) = 0;
    /// For the advice on a name that is not found.
    virtual std::vector<std::string> all() const = 0;

    /// The byte that lies `distance` bytes after the position. It is unknown past the end.
    virtual Operand ahead(const Operand& /*distance*/) {
        throw Mistake("next() and ahead() work only in a layout");
    }
    /// The code is about to go through a list with that many numbers.
    virtual void spend(const Register& /*rounds*/) {}
};

/// Writes the code of an expression, whose syntax is a part of Python's. Throws Mistake.
Operand evaluate(std::string_view text, Code& code, Names& names);

/// Whether a description can give this name to a value: letters, digits and _, but no word such as `and`.
bool is_name(std::string_view text);

/// A decimal, 0x or 0b number, which may be negative, or nothing.
std::optional<Wide> parse_integer(std::string_view text);

/// Up to 8 characters as one number, with the first as its highest byte. Throws Mistake.
Wide characters_as_number(std::string_view characters);

}  // namespace weir::format::decoding
