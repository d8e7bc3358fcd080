#include "contest.h"

#include <fmt/core.h>

#include "core/options/yaml.h"
#include "monitoring/summary.h"
#include "spread.h"

namespace weir::bench {

using namespace monitoring;
using namespace cli;

Value read_flags(const Arguments& arguments, const Schema& schema) {
    Value given;
    for (const Option& option : schema) {
        const std::string flag = fmt::format("--{}", option.name);
        if (const auto text = arguments.get(flag)) {
            given.set(option.name, parse_flag_value(option.many ? "[" + *text + "]" : *text, flag));
        }
    }
    return apply_schema(schema, given, "weir-bench", ".");
}

std::vector<Parameter> Rounds::parameters(std::vector<Parameter> own) {
    own.push_back({"--pairs", "Trials of each, taken in turn with the others' (5)", "N"});
    own.push_back({"--duration", "Length of a trial (1 s)", "TIME"});
    own.push_back({"--json", "Print JSON, with every trial"});
    return own;
}

Rounds::Rounds(const Arguments& arguments, std::string_view usual_sizes) {
    const Value options = read_flags(
        arguments,
        {{.name = "sizes",
          .kind = OptionKind::size,
          .fallback = usual_sizes,
          .many = true,
          .least = 64,
          .most = 8 * mib},
         {.name = "pairs", .kind = OptionKind::count, .fallback = "5", .least = 1, .most = 1000},
         {.name = "duration", .kind = OptionKind::duration, .fallback = "1 s", .least = 1'000'000}});
    pairs = options["pairs"].as_count();
    duration = options["duration"].as_duration();
    for (const Value& size : options["sizes"].items()) {
        sizes.push_back(size.as_size());
    }
}

void take_turns(std::size_t contenders, std::size_t pairs, const std::function<void(std::size_t)>& run) {
    for (std::size_t pair = 0; pair < pairs; ++pair) {
        for (std::size_t turn = 0; turn < contenders; ++turn) {
            run((pair + turn) % contenders);
        }
    }
}

Value ratios_of(std::vector<double> first, std::span<const double> other) {
    for (std::size_t pair = 0; pair < first.size(); ++pair) {
        first[pair] /= other[pair];
    }
    return spread_of(std::move(first));
}

Results::Results(const Rounds& rounds) : pairs_(rounds.pairs) {
    document_.set("pairs", rounds.pairs);
    document_.set("duration_seconds", to_seconds(rounds.duration));
    document_.set("rows", Value::list());
}

void Results::hold(std::string_view label, std::string_view unit, const std::vector<Contender>& contenders) {
    Figures figures(contenders.size());
    take_turns(contenders.size(), pairs_, [&](std::size_t index) {
        figures[index].first = contenders[index].name;
        figures[index].second.push_back(contenders[index].run());
    });
    add(label, unit, figures);
}

void Results::add(std::string_view label, std::string_view unit, const Figures& figures) {
    Value each = Value::map();
    Value ratios = Value::map();
    for (const auto& [name, values] : figures) {
        each.set(name, spread_of(values));
        if (name != figures.front().first) {
            ratios.set(name, ratios_of(figures.front().second, values));
        }
    }
    Value& row = document_.find("rows")->push(Value::map());
    row.set("label", label);
    row.set("unit", unit);
    row.set("figures", std::move(each));
    row.set("first_over", std::move(ratios));
}

int Results::print(const Arguments& arguments) const {
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(document_, 2));
        return 0;
    }
    std::vector<TableRow> table = {{"", "", "", "median", "first / this (range)"}};
    for (const Value& row : document_["rows"].items()) {
        for (const Value::Entry& entry : row["figures"].entries()) {
            const Value& ratio = row["first_over"][entry.key];
            table.push_back({row["label"].as_text(), entry.key, row["unit"].as_text(),
                             fmt::format("{:.3g}", entry.value["median"].as_number()),
                             ratio.is_null()
                                 ? ""
                                 : fmt::format("{:.2f} ({:.2f} to {:.2f})", ratio["median"].as_number(),
                                               ratio["min"].as_number(), ratio["max"].as_number())});
        }
    }
    fmt::print("{}", table_text(table, 3));
    return 0;
}

}  // namespace weir::bench
