#pragma once

#include <functional>

#include "cli/command.h"
#include "core/options/options.h"

namespace weir::bench {

using namespace cli;

/// The flags of a benchmark, after its schema. A key `size` stands for `--size`.
Value read_flags(const Arguments& arguments, const Schema& schema);

/// The flags that most benchmarks have.
struct Rounds {
    static std::vector<Parameter> parameters(std::vector<Parameter> own = {});
    Rounds(const Arguments& arguments, std::string_view usual_sizes = "1 KiB");

    std::size_t pairs = 0;
    Duration duration{};
    std::vector<ByteCount> sizes;
};

/// One trial gives one figure.
struct Contender {
    std::string name;
    std::function<double()> run;
};

/// Calls `run` with each of that many contenders, `pairs` times. They take turns, each time with another
/// first, so that a drift of the host falls on all alike.
void take_turns(std::size_t contenders, std::size_t pairs, const std::function<void(std::size_t)>& run);

/// The first one's figures over the other's, pair by pair, as a spread.
Value ratios_of(std::vector<double> first, std::span<const double> other);

/// A benchmark's results. Each row compares its first contender with the others.
class Results {
public:
    using Figures = std::vector<std::pair<std::string, std::vector<double>>>;

    explicit Results(const Rounds& rounds);

    void hold(std::string_view label, std::string_view unit, const std::vector<Contender>& contenders);
    void add(std::string_view label, std::string_view unit, const Figures& figures);
    /// Prints a table, or JSON with every trial. Returns the exit status.
    int print(const Arguments& arguments) const;

private:
    std::size_t pairs_;
    Value document_;
};

}  // namespace weir::bench
