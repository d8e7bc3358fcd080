#include "devices/stages/tables/sort_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/text.h"

namespace weir::devices {
namespace {

std::string did_you_mean(std::string_view wrong, const std::vector<std::string>& valid) {
    return suggestion(wrong, std::vector<std::string_view>(valid.begin(), valid.end()));
}

std::size_t position_of_readout(const Value& given, const std::vector<std::string>& readouts) {
    const std::string name = given.as_text();
    const auto found = std::ranges::find(readouts, name);
    if (found == readouts.end()) {
        given.fail(fmt::format("no hits of a readout {} come here{}", in_quotes(name),
                               did_you_mean(name, readouts)));
    }
    return static_cast<std::size_t>(found - readouts.begin());
}

/// The size of a number that may have a sign, and whether it is negative.
std::pair<Value, bool> without_sign(const Value& given) {
    const std::string text = given.as_text();
    Value size(trimmed(std::string_view(text).substr(text.find_first_of("+-") == 0 ? 1 : 0)));
    size.set_place(given.place());
    return {std::move(size), text.starts_with('-')};
}

std::size_t integer_column_of(const format::TableInfo& table, const std::string& name, const Value& place) {
    const std::optional<std::size_t> column = table.find(name);
    if (!column || table.columns[*column].is_list || format::is_float(table.columns[*column].type)) {
        place.fail(fmt::format("the clock of the table {} needs a column {} of whole numbers",
                               in_quotes(table.name), in_quotes(name)));
    }
    return *column;
}

}  // namespace

std::int64_t read_signed_span(const Value& given, std::int64_t units) {
    const auto [size, is_negative] = without_sign(given);
    const std::string text = size.as_text();
    // A duration has whole nanoseconds, so a shorter unit is read as a thousand times as much.
    const bool is_fine =
        text.ends_with("ps") || (text.ends_with("ns") && text.find('.') != std::string::npos);
    Value read =
        is_fine ? Value(text.substr(0, text.size() - 2) + (text.ends_with("ps") ? "ns" : "us")) : size;
    read.set_place(given.place());
    const __int128 span = __int128{read.as_duration().count()} * units / (is_fine ? 1000 : 1);
    if (span > sort_time_limit) {
        given.fail("this time is too long for the column 'time'");
    }
    return static_cast<std::int64_t>(is_negative ? -span : span);
}

SourceChoice::SourceChoice(const Value& given, const std::vector<std::string>& readouts) {
    if (given.is_scalar()) {
        readout = position_of_readout(given, readouts);
        return;
    }
    for (const Value::Entry& entry : given.entries()) {
        if (entry.key == sorted_readout_column) {
            readout = position_of_readout(entry.value, readouts);
        } else {
            const auto [size, is_negative] = without_sign(entry.value);
            columns.emplace_back(entry.key,
                                 static_cast<std::int64_t>(is_negative ? -size.as_count() : size.as_count()));
        }
    }
}

bool SourceChoice::matches(const BoardKey& board, std::span<const std::string> names) const {
    return readout.value_or(board.readout) == board.readout &&
           std::ranges::all_of(columns, [&](const auto& column) {
               const auto name = std::ranges::find(names, column.first);
               return name != names.end() &&
                      board.values.at(static_cast<std::size_t>(name - names.begin())) == column.second;
           });
}

std::optional<std::int64_t> SortInput::time_of(__int128 ticks, std::int64_t offset) const {
    // The ticks have at most 66 bits, and the numerator 60.
    __int128 time = ticks * numerator;
    if (denominator != 1) {
        time = (time < 0 ? time - (denominator - 1) : time) / denominator;
    }
    time += offset;
    return time < -sort_time_limit || time > sort_time_limit ? std::nullopt
                                                             : std::optional(static_cast<std::int64_t>(time));
}

std::vector<Option> clock_rule_options() {
    return {
        {.name = "board",
         .kind = OptionKind::any,
         .help = "A readout, or values of board columns such as {readout: left, fec: 2}. By default, all."},
        {.name = "offset", .help = "A time that is added to the board's, such as -250 ns."},
        {.name = "follows",
         .kind = OptionKind::any,
         .help = "The board whose clock this one is mapped onto, written like `board`."},
        {.name = "sync", .help = "The condition that a row is the shared pulse, such as channel == 63."},
        {.name = "leader_sync", .help = "The same for the board that is followed, if it differs."},
        {.name = "jitter", .help = "How far a pulse may lie from where it is expected; 2 us unless given."},
        {.name = "sync_table", .help = "The table that has the pulses, if it is not `hits`."},
    };
}

SortPlan::SortPlan(const Value& options, std::span<const runtime::Upstream> upstream) {
    for (const runtime::Upstream& source : upstream) {
        const format::TableSet* set = source.format.stored_tables();
        if (set == nullptr) {
            options.fail(
                fmt::format("'sort' takes tables, and {} sends frames: put a 'decode' stage before it",
                            in_quotes(source.device)));
        }
        for (const format::TableInfo& table : set->tables) {
            units = table.clock && table.clock->rate > 1e9 ? 1000 : units;
        }
    }
    for (const runtime::Upstream& source : upstream) {
        first_inputs.push_back(inputs.size());
        for (const format::TableInfo& table : source.format.stored_tables()->tables) {
            add_input(*source.format.stored_tables(), table, options);
        }
    }
    unite_tables(options);
    for (const Value& rule : options["clocks"].items()) {
        read_rule(rule);
    }
    for (const Value::Entry& entry : options["offsets"].entries()) {
        Value name(entry.key);
        name.set_place(entry.key_place);
        rules.push_back({SourceChoice(name, output.readouts), read_span(entry.value), std::nullopt});
    }
    for (SortInput& input : inputs) {
        input.pulses.resize(rules.size());
    }
}

void SortPlan::add_input(const format::TableSet& set, const format::TableInfo& table, const Value& options) {
    SortInput& input = inputs.emplace_back();
    input.info = &table;
    for (const std::string& name : set.readouts.empty() ? std::vector<std::string>{""} : set.readouts) {
        const auto found = std::ranges::find(output.readouts, name);
        input.readouts.push_back(static_cast<std::uint16_t>(found - output.readouts.begin()));
        if (found == output.readouts.end()) {
            output.readouts.push_back(name);
        }
    }
    if (!table.clock) {
        return;
    }
    const format::TableClock& clock = *table.clock;
    if (clock.board.size() > BoardKey::most_columns || !(clock.rate >= 1e-3 && clock.rate <= 1e18)) {
        options.fail(
            fmt::format("the clock of the table {} needs a rate of 0.001 Hz to 1e18 Hz, and at most {} "
                        "board columns",
                        in_quotes(table.name), BoardKey::most_columns));
    }
    input.ticks_column = integer_column_of(table, clock.column, options);
    if (table.find(format::stale_column)) {
        input.stale_column = integer_column_of(table, std::string(format::stale_column), options);
    }
    for (const std::string& name : clock.board) {
        input.board_columns.push_back(integer_column_of(table, name, options));
    }
    input.modulus = clock.modulus;
    input.numerator = units * 1'000'000'000;
    double rate = clock.rate;
    for (; rate != std::floor(rate) && input.numerator < 1'000'000'000'000'000'000; rate *= 10) {
        input.numerator *= 10;
    }
    input.denominator = std::llround(rate);
    const std::int64_t common = std::gcd(input.numerator, input.denominator);
    input.numerator /= common;
    input.denominator /= common;
}

std::size_t SortPlan::output_table(const std::string& name) {
    const auto found = std::ranges::find(output.tables, name, &format::TableInfo::name);
    if (found != output.tables.end()) {
        return static_cast<std::size_t>(found - output.tables.begin());
    }
    output.tables.push_back({.name = name});
    return output.tables.size() - 1;
}

void SortPlan::unite_tables(const Value& options) {
    std::vector<std::string> clocked;
    for (const SortInput& input : inputs) {
        if (input.info->clock) {
            clocked.push_back(input.info->name);
        }
    }
    if (clocked.empty()) {
        options.fail(
            "'sort' goes by the time of each hit, and no table that comes here has a clock: give the "
            "format 'clocks'");
    }
    const std::string main = std::ranges::count(clocked, "hits") != 0 ? "hits" : clocked.front();
    const bool names_readouts = output.readouts.size() > 1;
    std::vector<format::TableInfo> renamed;
    for (SortInput& input : inputs) {
        format::TableInfo& table = renamed.emplace_back(*input.info);
        const bool is_sorted = std::ranges::count(clocked, table.name) != 0;
        if (is_sorted) {
            make_way_for_column(table, sorted_time_column);
        }
        if (names_readouts) {
            make_way_for_column(table, sorted_readout_column);
        }
        if (table.clock) {
            input.sorted_table = output_table(table.name);
            unite_columns(output.tables[input.sorted_table], table, options);
            output.tables[input.sorted_table].clock = format::TableClock{
                .column = std::string(sorted_time_column), .rate = 1e9 * static_cast<double>(units)};
        }
        input.bypass_table = output_table(!is_sorted           ? table.name
                                          : table.name == main ? std::string(untimed_table_name)
                                                               : "untimed_" + table.name);
        unite_columns(output.tables[input.bypass_table], table, options);
    }
    for (std::size_t index = 0; index < inputs.size(); ++index) {
        SortInput& input = inputs[index];
        const format::TableInfo& bypass = output.tables[input.bypass_table];
        if (bypass.clock) {
            options.fail(fmt::format("a table that comes here has the name {}, which 'sort' needs",
                                     in_quotes(bypass.name)));
        }
        input.bypass_map = map_columns(bypass, renamed[index]);
        input.sorted_map = map_columns(output.tables[input.sorted_table], renamed[index]);
        input.sorted_map.origins.push_back(ColumnMap::from_hit);
        if (names_readouts) {
            input.bypass_map.origins.push_back(ColumnMap::from_readout);
            input.sorted_map.origins.push_back(ColumnMap::from_readout);
        }
        for (const format::ColumnInfo& column : renamed[index].columns) {
            const auto united = std::ranges::find(bypass.columns, column.name, &format::ColumnInfo::name);
            growth = std::max(growth, column.is_list ? size_of(united->type) / size_of(column.type) : 1);
        }
    }
    for (format::TableInfo& table : output.tables) {
        if (table.clock) {
            table.columns.push_back(
                {.name = std::string(sorted_time_column), .type = format::ColumnType::i64});
        }
        if (names_readouts) {
            table.columns.push_back({.name = std::string(sorted_readout_column),
                                     .type = format::ColumnType::u16,
                                     .labels = output.readouts});
        }
    }
}

bool SortPlan::can_choose(const SourceChoice& choice, const SortInput& input) const {
    return input.info->clock &&
           (!choice.readout || std::ranges::count(input.readouts, *choice.readout) != 0) &&
           std::ranges::all_of(choice.columns, [&](const auto& column) {
               return std::ranges::count(input.info->clock->board, column.first) != 0;
           });
}

SourceChoice SortPlan::read_board(const Value& given) const {
    SourceChoice choice(given, output.readouts);
    if (std::ranges::any_of(inputs, [&](const SortInput& input) { return can_choose(choice, input); })) {
        return choice;
    }
    std::vector<std::string> names{std::string(sorted_readout_column)};
    for (const SortInput& input : inputs) {
        for (const std::string& name : input.info->clock.value_or(format::TableClock{}).board) {
            if (std::ranges::count(names, name) == 0) {
                names.push_back(name);
            }
        }
    }
    for (const auto& [name, value] : choice.columns) {
        if (std::ranges::count(names, name) == 0) {
            given[name].fail(fmt::format("{} is not among the 'board' columns of a table's clock{}",
                                         in_quotes(name), did_you_mean(name, names)));
        }
    }
    given.fail("no table with a clock has such a board");
}

void SortPlan::read_rule(const Value& given) {
    ClockRule rule{read_board(given["board"]), std::nullopt, std::nullopt};
    if (!given["offset"].is_null()) {
        rule.offset = read_span(given["offset"]);
    }
    if (given["follows"].is_null()) {
        if (!rule.offset || given.has("sync") || given.has("leader_sync") || given.has("sync_table")) {
            given.fail("a clock needs either an 'offset' alone, or 'follows' and 'sync'");
        }
        rules.push_back(std::move(rule));
        return;
    }
    if (given["sync"].is_null()) {
        given.fail("'follows' needs 'sync', which says which rows are the pulse, such as channel == 63");
    }
    const SourceChoice leader = read_board(given["follows"]);
    const auto is_same = [](const SourceChoice& one, const SourceChoice& other) {
        return one.readout == other.readout && std::ranges::is_permutation(one.columns, other.columns);
    };
    if (is_same(leader, rule.board) || std::ranges::any_of(rules, [&](const ClockRule& other) {
            return other.leader && (is_same(other.board, leader) || is_same(*other.leader, rule.board));
        })) {
        given["follows"].fail("a board that is followed cannot itself follow: let all follow the same board");
    }
    const std::string table = given["sync_table"].is_null() ? "hits" : given["sync_table"].as_text();
    bool has_own = false;
    bool has_leader = false;
    for (SortInput& input : inputs) {
        input.pulses.resize(rules.size() + 1);
        SortInput::Pulses& pulses = input.pulses.back();
        if (input.info->name == table && can_choose(rule.board, input)) {
            pulses.own.emplace(*input.info, given["sync"]);
            has_own = true;
        }
        if (input.info->name == table && can_choose(leader, input)) {
            pulses.leader.emplace(*input.info,
                                  given[given["leader_sync"].is_null() ? "sync" : "leader_sync"]);
            has_leader = true;
        }
    }
    if (!has_own || !has_leader) {
        given.fail(
            fmt::format("both boards need a table {} with a clock, or 'sync_table' must name the one that "
                        "has the pulses",
                        in_quotes(table)));
    }
    rule.leader = leader;
    rule.jitter = std::abs(read_span(given["jitter"].is_null() ? Value("2 us") : given["jitter"]));
    rules.push_back(std::move(rule));
}

std::int64_t SortPlan::read_span(const Value& given) const {
    return read_signed_span(given, units);
}

std::string SortPlan::board_text(const BoardKey& board, const SortInput& input) const {
    std::string values;
    for (std::size_t index = 0; index < input.board_columns.size(); ++index) {
        values += fmt::format("{}{} {}", index == 0 ? " (" : ", ",
                              input.info->columns[input.board_columns[index]].name, board.values.at(index));
    }
    return in_quotes(output.readouts[board.readout]) + values + (values.empty() ? "" : ")");
}

}  // namespace weir::devices
