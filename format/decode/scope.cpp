#include "format/decode/scope.h"

#include <array>
#include <numeric>
#include <utility>

#include "core/options/options.h"

namespace weir::format {

unsigned Program::State::total_bits() const {
    return std::accumulate(key_bits.begin(), key_bits.end(), 0U);
}

namespace decoding {
namespace {

constexpr unsigned most_growths = 4;
constexpr unsigned most_key_bits = 63;
constexpr std::size_t most_changing_names = 32;

/// The parts of an operand that differ from branch to branch, with their types.
constexpr std::array<std::pair<Register Operand::*, std::string_view>, 7> operand_parts = {{
    {&Operand::value, ""},
    {&Operand::known, "i1"},
    {&Operand::stale, "i1"},
    {&Operand::element, "i64"},
    {&Operand::base, "i8*"},
    {&Operand::first, "i64"},
    {&Operand::stride, "i64"},
}};

/// A name that the branches of an `if` or a `switch` do not agree on.
struct Joined {
    std::string name;
    Scope::Entry entry;
    /// Its value at the end of each branch.
    std::vector<Operand> values;
};

/// Nothing if the name is the same in every branch, or cannot be used after them.
std::optional<Joined> joined_name(const std::string& name, const std::vector<Scope::Branch>& branches) {
    Joined joined{name};
    std::set<std::size_t> serials;
    std::optional<Operand> shape;
    for (const Scope::Branch& branch : branches) {
        const auto found = branch.entries.find(name);
        const bool has = found != branch.entries.end();
        serials.insert(has ? found->second.serial : 0);
        joined.values.push_back(has ? found->second.value : unknown_value());
        if (!has) {
            continue;
        }
        joined.entry = found->second;
        if (const Operand& value = found->second.value; value.known != "false") {
            try {
                (shape ? *shape : shape.emplace(value)).widen_for(value);
            } catch (const Mistake& mistake) {
                throw Mistake(fmt::format("'{}': {}", name, mistake.what()));
            }
        }
    }
    joined.entry.value = shape.value_or(unknown_value());
    const bool is_partly_defined = joined.entry.is_changing && serials.contains(0);
    return serials.size() == 1 || is_partly_defined ? std::nullopt : std::optional(joined);
}

}  // namespace

bool Fact::learn(const Operand& value) {
    const auto summary = [this] {
        return std::tuple(shape.has_value(), range(), shape ? shape->precision : Operand::Precision::integer,
                          shape && shape->is_hidden, may_be_unknown, may_be_stale);
    };
    const auto before = summary();
    if (value.known != "false") {
        (shape ? *shape : shape.emplace(value)).widen_for(value);
    }
    may_be_unknown |= value.known != "true";
    may_be_stale |= value.stale != "false";
    return summary() != before;
}

bool Fact::learn_changing(const Operand& value) {
    Operand seen = value;
    const Range all = range().with(value.range);
    if (shape && growths >= most_growths) {
        seen.range = range();
    } else if (shape && value.known != "false" && all != range() &&
               (++growths == most_growths || !all.fits_64_bits())) {
        growths = most_growths;
        seen.range = all.is_signed() ? Range::of_bits(64, true) : all.with(Range::of_bits(63));
        shape->range = seen.range;
        learn(seen);
        return true;
    }
    return learn(seen);
}

StateFacts* Scope::state_named(const std::string& name) {
    const auto found =
        std::ranges::find(facts_.states, name, [](const StateFacts& one) { return one.state.name; });
    return found == facts_.states.end() ? nullptr : &*found;
}

void Scope::provide(const std::string& name, const Operand& value, bool is_from_header) {
    entries_[name] = {.value = value, .serial = ++serials_, .is_from_header = is_from_header};
}

void Scope::define(const std::string& name, const Operand& value, unsigned loops) {
    if (state_named(name) != nullptr) {
        throw Mistake(fmt::format("'{}' is state, which only `set` can change", name));
    }
    const bool is_changing = facts_.changing.contains(name);
    if (is_changing) {
        write_cell(name, value);
    }
    entries_[name] = {.value = value, .serial = ++serials_, .loops = loops + 1, .is_changing = is_changing};
}

Operand Scope::checked_change(const std::string& name, Fact& fact, const Operand& value) {
    if (value.is_list() || value.is_float()) {
        throw Mistake(fmt::format("'{}' is changed by `set`, so it can hold only a whole number", name));
    }
    facts_.has_changed |= fact.learn_changing(value);
    Operand fitting = math_.narrowed(value, fact.range());
    facts_.has_changed |= fitting.known != "true" && !std::exchange(fact.may_be_unknown, true);
    return fitting;
}

void Scope::write_cell(const std::string& name, const Operand& value) {
    const Operand fitting = checked_change(name, facts_.changing[name], value);
    if (!cells_.contains(name)) {
        cells_[name] = {code_.variable("0"), code_.variable("false", "i1"), code_.variable("false", "i1")};
    }
    const Cell& cell = cells_[name];
    code_.set(cell.value, fitting.value);
    code_.set(cell.known, fitting.known, "i1");
    code_.set(cell.stale, fitting.stale, "i1");
}

Scope::Slot Scope::slot_of(StateFacts& facts, bool adds) {
    Program::State& state = facts.state;
    Register key = "0";
    Register is_valid = "true";
    for (std::size_t part = 0; part < facts.key_names.size(); ++part) {
        const std::string& name = facts.key_names[part];
        const std::optional<Operand> value = state_named(name) == nullptr ? find(name) : std::nullopt;
        if (!value || value->is_list() || value->is_float() || value->range.is_signed()) {
            throw Mistake(
                fmt::format("'{}' is kept by '{}', which here must be {}", state.name, name,
                            value ? "a whole number that is never negative" : "defined, and no state"));
        }
        const auto bits =
            static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(value->range.most)));
        facts_.has_changed |= bits > state.key_bits[part];
        state.key_bits[part] = std::max(state.key_bits[part], bits);
        if (state.total_bits() > most_key_bits) {
            throw Mistake(fmt::format("the names by which '{}' is kept have more than {} bits together",
                                      state.name, most_key_bits));
        }
        const Register shifted = code_.op("shl i64 {}, {}", key, state.key_bits[part]);
        key = code_.op("or i64 {}, {}", shifted,
                       code_.op("and i64 {}, {}", value->value, Range::of_bits(bits).most));
        is_valid = code_.both(is_valid, value->known);
    }
    if (state.is_hashed() && sees_state_) {
        const Register find_slot = code_.op("inttoptr i64 {} to i64 (i64*, i64, i64)*", code_.get("%words"));
        const Register table = code_.word("%state", std::to_string(state.table_offset()));
        key = code_.op("call i64 {}(i64* {}, i64 {}, i64 {:d})", find_slot, table, key, adds);
        is_valid =
            code_.both(is_valid, adds ? code_.op("icmp ne i64 {}, {}", key, state.hash_slots) : "true");
    }
    return {code_.word("%state", code_.op("add i64 {}, {}", code_.op("shl i64 {}, 1", key), state.offset)),
            is_valid};
}

Operand Scope::read_state(StateFacts& state) {
    const Slot slot = slot_of(state, false);
    if (!sees_state_) {
        return {.range = state.fact.range(), .is_hidden = true};
    }
    Operand result{.value = code_.get(slot.address), .range = state.fact.range(), .known = slot.is_valid};
    const Register tag = code_.get(code_.word(slot.address, "1"));
    if (!state.state.initial || state.fact.may_be_unknown) {
        result.known = code_.both(result.known, code_.op("icmp ne i64 {}, 0", tag));
    }
    if (state.state.goes_stale || state.fact.may_be_stale) {
        result.stale = code_.op("icmp ne i64 {}, 0", code_.op("and i64 {}, {}", tag, state.state.is_stale));
    }
    return result;
}

Register Scope::set(const std::string& name, const Operand& value, const Register& tag) {
    if (StateFacts* state = state_named(name)) {
        state->is_ever_set = true;
        const Slot slot = slot_of(*state, true);
        if (!sees_state_) {
            return "true";
        }
        const Operand fitting = checked_change(name, state->fact, value);
        // Where the slot is not valid the frame fails, and the decoder takes back all that it has set.
        code_.set(slot.address, code_.choose(fitting.known, fitting.value, "0"));
        const Register marked =
            code_.choose(fitting.stale, code_.op("or i64 {}, {}", tag, state->state.is_stale), tag);
        code_.set(code_.word(slot.address, "1"), code_.choose(fitting.known, marked, "0"));
        return slot.is_valid;
    }
    const auto found = entries_.find(name);
    if (found == entries_.end() || found->second.loops == 0) {
        throw Mistake(
            fmt::format("`set` changes only a name from `state`, or one that an earlier step has "
                        "defined, and '{}' is neither",
                        name));
    }
    if (found->second.is_changing) {
        write_cell(name, value);
    } else {
        facts_.has_changed |= facts_.changing.try_emplace(name).second;
    }
    if (facts_.changing.size() > most_changing_names) {
        throw Mistake(
            fmt::format("`set` may change at most {} names besides the state", most_changing_names));
    }
    return "true";
}

std::optional<Operand> Scope::find(const std::string& name) {
    if (StateFacts* state = state_named(name)) {
        return read_state(*state);
    }
    const auto found = entries_.find(name);
    if (found == entries_.end()) {
        return std::nullopt;
    }
    has_used_header_ |= found->second.is_from_header;
    if (!found->second.is_changing) {
        return found->second.value;
    }
    const Fact& fact = facts_.changing[name];
    const Cell& cell = cells_[name];
    return Operand{.value = code_.get(cell.value),
                   .range = fact.range(),
                   .known = fact.may_be_unknown ? code_.get(cell.known, "i1") : "true",
                   .stale = fact.may_be_stale ? code_.get(cell.stale, "i1") : "false",
                   .is_hidden = fact.shape && fact.shape->is_hidden};
}

std::vector<std::string> Scope::all() const {
    std::vector<std::string> names;
    for (const auto& [name, entry] : entries_) {
        names.push_back(name);
    }
    for (const StateFacts& state : facts_.states) {
        names.push_back(state.state.name);
    }
    return names;
}

void Scope::merge(const std::vector<Branch>& branches, bool is_hidden) {
    std::set<std::string> names;
    for (const Branch& branch : branches) {
        for (const auto& [name, entry] : branch.entries) {
            names.insert(name);
        }
    }
    std::vector<Joined> changed;
    for (const std::string& name : names) {
        if (std::optional<Joined> joined = joined_name(name, branches)) {
            changed.push_back(std::move(*joined));
        }
    }
    const std::string end = code_.new_label();
    for (std::size_t index = 0; index < branches.size(); ++index) {
        code_.begin(branches[index].end);
        for (Joined& joined : changed) {
            if (joined.entry.value.type() == "double") {
                joined.values[index] = math_.to_float(joined.values[index]);
            }
        }
        code_.jump(end);
    }
    code_.begin(end);
    for (Joined& joined : changed) {
        Operand& result = joined.entry.value;
        for (const auto& [part, type] : operand_parts) {
            std::set<Register> different;
            std::string sources;
            for (std::size_t index = 0; index < branches.size(); ++index) {
                different.insert(joined.values[index].*part);
                sources += fmt::format("{}[{}, %{}]", index == 0 ? "" : ", ", joined.values[index].*part,
                                       branches[index].end);
            }
            result.*part = different.size() == 1
                               ? *different.begin()
                               : code_.op("phi {} {}", type.empty() ? result.type() : type, sources);
        }
        result.is_hidden |= is_hidden;
        joined.entry.serial = ++serials_;
        entries_[joined.name] = std::move(joined.entry);
    }
}

}  // namespace decoding
}  // namespace weir::format
