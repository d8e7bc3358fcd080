#include "devices/stages/tables/coincidence_plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/text.h"

namespace weir::devices {
namespace {

constexpr std::string_view event_column = "event";
/// Each of them is a bit of a word.
constexpr std::size_t most_required_sources = 64;

}  // namespace

CoincidencePlan::CoincidencePlan(const Value& options, std::span<const runtime::Upstream> upstream) {
    find_input(options, upstream);
    const format::TableInfo& hits = input->tables[table];
    const std::int64_t units = hits.clock && hits.clock->rate > 1e9 ? 1000 : 1;
    window = read_signed_span(options["window"], units);
    if (window < 0) {
        options["window"].fail("a window cannot be negative");
    }
    if (options["require"].items().size() > most_required_sources) {
        options["require"].fail(fmt::format("'require' can list {} sources", most_required_sources));
    }
    for (const Value& source : options["require"].items()) {
        required.emplace_back(hits, condition_of(source));
    }
    for (const Value& name : options["distinct"].items()) {
        // With one readout there is no such column, and it would tell nothing apart.
        if (name.as_text() != sorted_readout_column || hits.find(sorted_readout_column)) {
            distinct.push_back(whole_column(name.as_text(), name));
        }
    }

    output = *input;
    format::TableInfo& kept = output.tables[table];
    make_way_for_column(kept, event_column);
    for (int column = 0; std::cmp_less(column, kept.columns.size()); ++column) {
        kept_map.origins.push_back(column);
    }
    kept_map.origins.push_back(ColumnMap::from_hit);
    kept.columns.push_back({.name = std::string(event_column), .type = format::ColumnType::u64});
    output.tables.push_back({.name = "events",
                             .columns = {{.name = std::string(event_column), .type = format::ColumnType::u64},
                                         {.name = "time", .type = format::ColumnType::i64},
                                         {.name = "duration", .type = format::ColumnType::i64},
                                         {.name = "hits", .type = format::ColumnType::u32}},
                             .clock = kept.clock});
    if (input->readouts.size() > 1) {
        readout_column = whole_column(std::string(sorted_readout_column), options);
        output.tables.back().columns.push_back({.name = std::string(sorted_readout_column),
                                                .type = format::ColumnType::u16,
                                                .labels = input->readouts});
    }
}

void CoincidencePlan::find_input(const Value& options, std::span<const runtime::Upstream> upstream) {
    if (upstream.empty()) {
        options.fail("'coincidence' takes sorted hits: put a 'sort' stage before it");
    }
    const auto has_table = [this](std::string_view name) {
        return std::ranges::count(input->tables, name, &format::TableInfo::name) != 0;
    };
    const auto is_sorted = [](const format::TableInfo& each) {
        return each.clock && each.clock->column == sorted_time_column && each.find(sorted_time_column);
    };
    for (const runtime::Upstream& source : upstream) {
        input = source.format.stored_tables();
        if (input == nullptr || !has_table(untimed_table_name) ||
            std::ranges::none_of(input->tables, is_sorted)) {
            options.fail(fmt::format("'coincidence' takes sorted hits, and {} sends {}: put {} before it",
                                     in_quotes(source.device), input == nullptr ? "frames" : "unsorted ones",
                                     input == nullptr ? "a 'decode' and a 'sort' stage" : "a 'sort' stage"));
        }
    }
    if (upstream.size() > 1) {
        options.fail(
            fmt::format("the hits of {} and {} are not sorted among each other: let one 'sort' stage "
                        "merge them, and one way lead from it",
                        in_quotes(upstream[0].device), in_quotes(upstream[1].device)));
    }
    if (has_table("events")) {
        options.fail("'coincidence' makes a table 'events', and one of that name comes here already");
    }
    const std::string name = options["table"].as_text();
    const auto found = std::ranges::find(input->tables, name, &format::TableInfo::name);
    if (found == input->tables.end() || !is_sorted(*found)) {
        (options["table"].place().line != 0 ? options["table"] : options)
            .fail(fmt::format("no sorted table {} comes here: 'table' names the one to group",
                              in_quotes(name)));
    }
    table = static_cast<std::size_t>(found - input->tables.begin());
    time_column = whole_column(std::string(sorted_time_column), options);
}

std::size_t CoincidencePlan::whole_column(const std::string& name, const Value& place) const {
    const format::TableInfo& hits = input->tables[table];
    const std::optional<std::size_t> column = hits.find(name);
    if (!column) {
        std::vector<std::string_view> names;
        for (const format::ColumnInfo& each : hits.columns) {
            names.emplace_back(each.name);
        }
        place.fail(fmt::format("the table {} has no column {}{}", in_quotes(hits.name), in_quotes(name),
                               suggestion(name, names)));
    }
    if (hits.columns[*column].is_list || format::is_float(hits.columns[*column].type)) {
        place.fail(fmt::format("the column {} does not hold one whole number a row", in_quotes(name)));
    }
    return *column;
}

Value CoincidencePlan::with_readout_numbers(const Value& expression) const {
    std::string text = expression.as_text();
    for (std::size_t index = 0; index < input->readouts.size(); ++index) {
        const std::string quoted = fmt::format("'{}'", input->readouts[index]);
        for (std::size_t at = text.find(quoted); at != std::string::npos; at = text.find(quoted)) {
            text.replace(at, quoted.size(), std::to_string(index));
        }
    }
    Value changed(text);
    changed.set_place(expression.place());
    return changed;
}

Value CoincidencePlan::condition_of(const Value& source) const {
    if (source.is_scalar()) {
        const std::string text = source.as_text();
        const bool is_word = text.find_first_of(" =<>!([&|") == std::string::npos;
        if (std::ranges::count(input->readouts, text) == 0 && (!is_word || input->tables[table].find(text))) {
            return with_readout_numbers(source);
        }
    }
    const SourceChoice choice(source, input->readouts);
    if (!choice.readout && choice.columns.empty()) {
        source.fail("a source is a readout, column values such as {fec: 2}, or an expression");
    }
    std::string text = choice.readout && input->readouts.size() > 1
                           ? fmt::format("{} == {}", sorted_readout_column, *choice.readout)
                           : "true";
    for (const auto& [name, value] : choice.columns) {
        whole_column(name, source[name]);
        text += fmt::format(" and {} == {}", name, value);
    }
    Value condition(text);
    condition.set_place(source.place());
    return condition;
}

}  // namespace weir::devices
