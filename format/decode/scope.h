#pragma once

#include "format/decode/expression.h"
#include "format/decode/program.h"

namespace weir::format::decoding {

/// What is known of all the values that a column or a changing name ever gets.
///
/// A step can need this before the steps that supply it, so a layout is compiled again and again until no
/// fact changes.
struct Fact {
    /// Nothing until a known value has been seen.
    std::optional<Operand> shape;
    bool may_be_unknown = false;
    bool may_be_stale = false;
    unsigned growths = 0;

    /// These return whether the fact has changed.
    bool learn(const Operand& value);
    /// For a name that may depend on itself, as a counter does. Its range soon jumps to 63 bits, and stays.
    bool learn_changing(const Operand& value);
    Range range() const { return shape ? shape->range : Range{}; }
};

struct StateFacts {
    Program::State state;
    std::vector<std::string> key_names;
    Fact fact;
    bool is_ever_set = false;
};

struct TableFacts {
    std::string name;
    std::vector<std::pair<std::string, Fact>> columns;
    /// How many steps add rows to it.
    std::size_t steps = 0;
};

struct Facts {
    std::vector<StateFacts> states;
    /// The names that the steps define and later `set`.
    std::map<std::string, Fact> changing;
    std::vector<TableFacts> tables;
    /// The numbers that the stream's header leaves visible.
    std::vector<std::pair<std::string, Operand>> header;
    bool has_changed = false;
};

/// The names that the steps have defined so far, and the state.
class Scope {
public:
    struct Entry {
        Operand value;
        /// It differs for each definition.
        std::size_t serial = 0;
        /// How many loops are around its definition.
        unsigned loops = 0;
        bool is_changing = false;
        bool is_from_header = false;
    };
    using Entries = std::map<std::string, Entry>;

    /// One way through an `if` or a `switch`. Its code has jumped to the label `end`, which merge() begins.
    struct Branch {
        std::string end;
        Entries entries;
    };

    /// With `sees_state` false, the state is hidden and setting it does nothing.
    Scope(Code& code, Facts& facts, bool sees_state) : code_(code), facts_(facts), sees_state_(sees_state) {}

    void define(const std::string& name, const Operand& value, unsigned loops);
    /// Makes a value visible that no step has defined, and that none can change.
    void provide(const std::string& name, const Operand& value, bool is_from_header = false);
    /// `tag` is the frame's. Returns an i1 that is false if the state's key is unknown, or has no room.
    Register set(const std::string& name, const Operand& value, const Register& tag);

    std::optional<Operand> find(const std::string& name);
    std::vector<std::string> all() const;
    bool has_used_header() const { return has_used_header_; }

    const Entries& entries() const { return entries_; }
    void restore(Entries entries) { entries_ = std::move(entries); }
    /// Joins the branches. A name that only some have defined is unknown after the others.
    void merge(const std::vector<Branch>& branches, bool is_hidden);

private:
    struct Cell {
        Register value;
        Register known;
        Register stale;
    };

    struct Slot {
        Register address;
        Register is_valid;
    };

    StateFacts* state_named(const std::string& name);
    Slot slot_of(StateFacts& state, bool adds);
    Operand read_state(StateFacts& state);
    Operand checked_change(const std::string& name, Fact& fact, const Operand& value);
    void write_cell(const std::string& name, const Operand& value);

    Code& code_;
    Arithmetic math_{code_};
    Facts& facts_;
    bool sees_state_;
    Entries entries_;
    std::map<std::string, Cell> cells_;
    std::size_t serials_ = 0;
    bool has_used_header_ = false;
};

}  // namespace weir::format::decoding
