#pragma once

#include <fmt/core.h>

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

namespace weir::format::decoding {

/// A register or a constant in LLVM's text, such as "%t7" or "12".
using Register = std::string;

/// Writes one function in LLVM's assembly language.
///
/// The function has the argument `%status`. When a requirement fails, it stores that failure's code there and
/// jumps to the label `stop`, which the writer must supply.
class Code {
public:
    /// Adds an instruction that has a result.
    template <class... Arguments>
    Register op(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
        return add_result(fmt::vformat(text, fmt::make_format_args(arguments...)));
    }

    /// Adds an instruction that has none.
    template <class... Arguments>
    void put(fmt::format_string<Arguments...> text, Arguments&&... arguments) {
        add(fmt::vformat(text, fmt::make_format_args(arguments...)));
    }

    std::string new_label();
    void begin(const std::string& label);
    void jump(const std::string& label);
    /// Begins a new block that is entered if `condition` holds.
    void enter_if(const Register& condition, const std::string& otherwise);
    void require(const Register& condition, std::int64_t failure);
    /// Runs `body` with each index from 0 to below `count`. Without a count, the body must leave the loop.
    void loop(const std::optional<Register>& count, const std::function<void(const Register& index)>& body);

    /// A new variable, which is given its first value here. The result is its address.
    Register variable(const Register& first, std::string_view type = "i64");
    Register get(const Register& address, std::string_view type = "i64");
    void set(const Register& address, const Register& value, std::string_view type = "i64");
    /// The address of a 64-bit word of an array.
    Register word(const Register& array, const Register& index);
    /// The address `offset` bytes after `bytes`, as a pointer to `type`.
    Register address(const Register& bytes, const Register& offset, std::string_view type = "i8");
    Register choose(const Register& condition, const Register& yes, const Register& no,
                    std::string_view type = "i64");
    /// Calls one of LLVM's own functions, whose one argument and result have the same type.
    Register call(std::string_view name, std::string_view type, const Register& argument);
    void copy(const Register& to, const Register& from, const Register& bytes);

    // Logic on truth values. These fold constants, so that the writer can tell what is certain.
    Register both(const Register& one, const Register& other);
    Register either(const Register& one, const Register& other);
    Register negated(const Register& truth);

    /// Where a calculation starts: a value that was read from memory, or that came from one of several
    /// branches.
    struct Source {
        Register name;
        std::string type;
    };
    /// The sources from which plain arithmetic gives `results`.
    std::vector<Source> sources_of(const std::vector<Register>& results) const;
    /// Writes the arithmetic of `other` that gives `result`. `known` has the counterpart here of each source,
    /// and gets that of each value on the way.
    Register repeat(const Code& other, const Register& result, std::map<Register, Register>& known);

    /// The address of a new array, as an i8*.
    Register array(std::size_t bytes);
    /// Makes `other` a function of this module, and returns its name. Its last instruction is `ret void`.
    std::string add_function(const Code& other, std::string_view parameters);

    std::size_t instructions() const { return instructions_; }

    /// The whole module, with the function `run`.
    std::string finish(std::string_view parameters) const;

private:
    void add(const std::string& instruction);
    Register add_result(const std::string& instruction);

    /// Nothing unless the register is a source.
    std::optional<std::string> source_type(const Register& name) const;

    /// The instruction that gives each register.
    std::unordered_map<Register, std::string> results_;
    std::string functions_;
    std::string variables_;
    std::string body_;
    std::set<std::string> declarations_;
    std::set<std::int64_t> failures_;
    std::size_t names_ = 0;
    std::size_t instructions_ = 0;
};

}  // namespace weir::format::decoding
