#include "format/decode/program.h"

#include "format/decode/row_writer.h"
#include "format/decode/steps.h"
#include "format/decode/syntax.h"
#include "format/section.h"

namespace weir::format {
namespace {

using decoding::Facts;
using decoding::Purpose;

constexpr std::size_t most_states = 16;
constexpr std::size_t most_key_names = 8;
/// A description travels with its stream, in messages of a bounded size.
constexpr ByteCount longest_steps = 24 * kib;

decoding::StateFacts read_state_entry(const Value::Entry& entry, const Value& framing) {
    const Value given = entry.value.is_null() ? Value::map() : entry.value;
    Section section(given, "state." + entry.key, state_keys_schema());
    decoding::StateFacts facts{.state = {.name = decoding::checked_name(entry.key, entry.key_place)}};
    for (const Value& name : section["by"].items()) {
        facts.key_names.push_back(decoding::checked_name(name.as_text(), name.place()));
    }
    if (facts.key_names.size() > most_key_names) {
        section.fail("by", fmt::format("may have at most {} names", most_key_names));
    }
    Program::State& state = facts.state;
    state.key_bits.resize(facts.key_names.size());
    state.goes_stale = !section.has("after_loss") || section.choice("after_loss") == "stale";
    state.is_per_source = std::ranges::all_of(framing["source"].entries(), [&](const Value::Entry& field) {
        return std::ranges::count(facts.key_names, field.key) != 0;
    });
    if (section.has("initial")) {
        const auto initial = decoding::parse_integer(section["initial"].as_text());
        if (!initial) {
            section.fail("initial", "must be a whole number");
        }
        state.initial = static_cast<std::int64_t>(*initial);
        facts.fact.learn(decoding::constant(*initial));
    }
    return facts;
}

std::vector<decoding::StateFacts> read_states(const Value& given, const Value& framing) {
    if (!given.is_null() && (!given.is_map() || given.entries().size() > most_states)) {
        given.fail(fmt::format("'state' is a map of up to {} names, such as {{marker: {{by: [chip]}}}}",
                               most_states));
    }
    std::vector<decoding::StateFacts> states;
    for (const Value::Entry& entry : given.entries()) {
        states.push_back(read_state_entry(entry, framing));
    }
    return states;
}

/// Writes a function again and again, until all that it rests on has been learnt.
std::string write_settled(Purpose purpose, const Value& steps, const Value& framing, Facts& facts,
                          Program& program) {
    if (to_json(steps).size() > longest_steps) {
        steps.fail(fmt::format("the steps are longer than {} KiB, which is the limit", longest_steps / kib));
    }
    std::string text;
    do {
        std::size_t offset = 0;
        for (decoding::StateFacts& state : facts.states) {
            state.state.offset = offset;
            offset = state.state.end();
        }
        facts.has_changed = false;
        text = decoding::write_function(purpose, steps, framing, facts, program);
    } while (facts.has_changed);
    return text;
}

std::string integer_column(const TableInfo& table, const Value& given) {
    std::vector<std::string_view> valid;
    for (const ColumnInfo& column : table.columns) {
        if (!column.is_list && !is_float(column.type)) {
            valid.push_back(column.name);
        }
    }
    std::string name = given.as_text();
    if (std::ranges::count(valid, name) == 0) {
        given.fail(fmt::format("the table '{}' has no column '{}' of whole numbers{}", table.name, name,
                               suggestion(name, valid)));
    }
    return name;
}

/// Without an entry in `clocks`, a column `ticks` counts at the rate of the format's `time`.
std::optional<TableClock> read_clock(const TableInfo& table, const Value& given, const Value& framing) {
    const std::optional<std::size_t> ticks = table.find("ticks");
    if (given.is_null() && (!framing.has("time") || !ticks || table.columns[*ticks].is_list ||
                            is_float(table.columns[*ticks].type))) {
        return std::nullopt;
    }
    const Value keys = given.is_null() ? Value::map() : given;
    Section section(keys, "clocks." + table.name, clock_keys_schema());
    Value usual("ticks");
    usual.set_place(given.place());
    TableClock clock{.column = integer_column(table, section.has("column") ? section["column"] : usual)};
    clock.rate = section.has("rate") || !framing.has("time") ? read_tick_rate(section)
                                                             : framing["time"]["rate"].as_number();
    clock.modulus = section.has("modulus") ? section.count("modulus", 2, INT64_MAX) : 0;
    for (const Value& name : section["board"].items()) {
        clock.board.push_back(integer_column(table, name));
    }
    for (const Value::Entry& field : framing["source"].entries()) {
        const std::optional<std::size_t> column = table.find(field.key);
        if (!keys.has("board") && column && !table.columns[*column].is_list &&
            !is_float(table.columns[*column].type)) {
            clock.board.push_back(field.key);
        }
    }
    return clock;
}

void read_clocks(const Value& clocks, const Value& framing, std::vector<TableInfo>& tables) {
    std::vector<std::string_view> names;
    for (TableInfo& table : tables) {
        table.clock = read_clock(table, clocks[table.name], framing);
        names.push_back(table.name);
    }
    for (const Value::Entry& entry : clocks.entries()) {
        if (std::ranges::count(names, entry.key) == 0) {
            entry.key_place.fail(fmt::format("'clocks' is a map by table, and the layout has no table '{}'{}",
                                             entry.key, names.empty() ? "" : suggestion(entry.key, names)));
        }
    }
}

}  // namespace

Program compile_program(const Value& description, const Value& framing) {
    Program program;
    Facts facts;
    if (const Value& steps = description["stream_header"]; !steps.is_null()) {
        Facts of_header;
        program.read_header = write_settled(Purpose::read_header, steps, framing, of_header, program);
        facts.header = std::move(of_header.header);
        program.header_words = 2 * facts.header.size();
    }
    facts.states = read_states(description["state"], framing);
    if (const Value& steps = description["layout"]; !steps.is_null()) {
        program.decode = write_settled(Purpose::decode, steps, framing, facts, program);
        if (!facts.states.empty()) {
            program.follow = write_settled(Purpose::follow, steps, framing, facts, program);
        }
        if (framing["length"].is_scalar() && framing["length"].as_text() == "layout") {
            Facts of_framer = facts;
            program.measure = write_settled(Purpose::measure, steps, framing, of_framer, program);
        }
    }
    for (decoding::StateFacts& state : facts.states) {
        if (!state.is_ever_set) {
            description["state"].fail(
                fmt::format("no step of the layout sets the state '{}'", state.state.name));
        }
        state.state.range = state.fact.range();
        program.states.push_back(state.state);
    }
    std::ranges::transform(facts.tables, std::back_inserter(program.tables), decoding::table_info);
    read_clocks(description["clocks"], framing, program.tables);
    return program;
}

}  // namespace weir::format
