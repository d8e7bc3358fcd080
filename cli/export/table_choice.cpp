#include "cli/export/table_choice.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/log.h"

namespace weir::cli {
namespace {

using recording::FrameInput;

bool holds_tables(const FrameInput& input) {
    return input.format.stored_tables() != nullptr;
}

/// A recording may have only the notes of a readout, if a stage rewrote its frames on their way.
bool lacks_frames(const FrameInput& input) {
    return input.recording != nullptr && input.recorded()->longest == 0 && !input.is_reframed;
}

std::uint64_t run_of(const FrameInput& input) {
    return input.recording != nullptr ? input.recorded()->run : 0;
}

/// A file stands for its readout.
std::vector<std::string> readouts_of(const FrameInput& input) {
    if (holds_tables(input) && !input.format.stored_tables()->readouts.empty()) {
        return input.format.stored_tables()->readouts;
    }
    return {input.recording != nullptr ? input.recorded()->info.device : input.path};
}

/// Nothing for a stage's stream of many readouts, which may be on any node.
std::optional<std::string> node_of_readouts(const FrameInput& input) {
    if (input.recording == nullptr || readouts_of(input) != std::vector{input.recorded()->info.device}) {
        return std::nullopt;
    }
    return input.recorded()->info.node;
}

/// Whether both have one readout's data of one run. The streams of one device follow each other.
bool may_share_rows(const FrameInput& one, const FrameInput& other) {
    const std::optional<std::string> node = node_of_readouts(one);
    const std::optional<std::string> other_node = node_of_readouts(other);
    if (one.name == other.name || run_of(one) != run_of(other) ||
        (node && other_node && node != other_node)) {
        return false;
    }
    const std::vector<std::string> names = one.readouts.empty() ? readouts_of(one) : one.readouts;
    return std::ranges::find_first_of(names, other.readouts.empty() ? readouts_of(other) : other.readouts) !=
           names.end();
}

/// Adds a column in front, under a name that the table does not have yet.
void add_first_column(format::TableInfo& table, format::ColumnInfo column) {
    while (table.find(column.name)) {
        column.name += '_';
    }
    table.columns.insert(table.columns.begin(), std::move(column));
}

/// A column in which all rows have one value.
template <class T>
class ConstantColumn {
public:
    format::ColumnView of(T value, std::size_t rows) {
        if (values_.size() < rows || (!values_.empty() && values_.front() != value)) {
            values_.assign(rows, value);
        }
        return {.values = reinterpret_cast<const std::byte*>(values_.data())};
    }

private:
    std::vector<T> values_;
};

}  // namespace

std::vector<std::string> table_names(const std::vector<FrameInput>& inputs) {
    std::vector<std::string> names;
    for (const FrameInput& input : inputs) {
        for (const format::TableInfo& table : recording::tables_in(input.format)) {
            if (std::ranges::count(names, table.name) == 0) {
                names.push_back(table.name);
            }
        }
    }
    return names;
}

TableChoice::TableChoice(std::vector<FrameInput>& inputs, const std::optional<std::string>& name,
                         bool joins_all)
    : inputs_(inputs) {
    for (const std::string& wanted : name ? std::vector{*name} : table_names(inputs)) {
        std::vector<Part> parts;
        for (FrameInput& input : inputs) {
            const std::vector<format::TableInfo>& tables = recording::tables_in(input.format);
            if (const auto found = std::ranges::find(tables, wanted, &format::TableInfo::name);
                found != tables.end()) {
                parts.push_back({&input, static_cast<std::size_t>(found - tables.begin())});
            }
        }
        join(std::move(parts), joins_all);
    }
    readouts_.resize(inputs.size());
    for (const Joined& joined : joined_) {
        for (const Part& part : joined.parts) {
            readouts_[part.input - inputs.data()] = place_readouts(*part.input);
        }
    }
    for (Joined& joined : joined_) {
        describe(joined);
    }
}

void TableChoice::join(std::vector<Part> parts, bool joins_all) {
    const auto is_empty = [](const Part& part) { return lacks_frames(*part.input); };
    if (std::ranges::all_of(parts, is_empty)) {
        // One is enough to give the columns.
        parts.resize(std::min<std::size_t>(parts.size(), 1));
    } else {
        std::erase_if(parts, is_empty);
    }
    const auto first = static_cast<std::ptrdiff_t>(joined_.size());
    for (const Part& part : parts) {
        const auto shares_rows = [&](const Part& other) { return may_share_rows(*part.input, *other.input); };
        const auto stored = std::ranges::find_if(
            parts, [&](const Part& other) { return holds_tables(*other.input) && shares_rows(other); });
        if (!joins_all && !holds_tables(*part.input) && stored != parts.end()) {
            log_info("the table '{}' of {} is taken as {} made it; `--device {}` decodes the frames anew",
                     part.info().name, part.input->title(), stored->input->title(), part.input->name);
            continue;
        }
        const auto place = std::find_if(joined_.begin() + first, joined_.end(), [&](const Joined& joined) {
            return joined.parts.front().info().columns == part.info().columns &&
                   (joins_all || std::ranges::none_of(joined.parts, shares_rows));
        });
        Joined& joined = place != joined_.end() ? *place : joined_.emplace_back();
        if (const auto twin = std::ranges::find_if(joined.parts, shares_rows); twin != joined.parts.end()) {
            log_warning("{} and {} have data of the same readout, so the table '{}' may have rows twice",
                        twin->input->title(), part.input->title(), part.info().name);
        }
        joined.parts.push_back(part);
    }
}

std::vector<std::uint16_t> TableChoice::place_readouts(const FrameInput& input) {
    const std::optional<std::string> node = node_of_readouts(input);
    const auto is_namesake = [&](const FrameInput& other) {
        return other.recorded()->info.device == input.recorded()->info.device &&
               node_of_readouts(other).value_or(*node) != *node;
    };
    const std::string prefix = node && std::ranges::any_of(inputs_, is_namesake) ? *node + "/" : "";
    std::vector<std::uint16_t> positions;
    for (const std::string& name : readouts_of(input)) {
        const auto position =
            static_cast<std::size_t>(std::ranges::find(set_.readouts, prefix + name) - set_.readouts.begin());
        if (position > UINT16_MAX) {
            throw UsageError("an export can tell at most 65,536 readouts or files apart");
        }
        if (position == set_.readouts.size()) {
            set_.readouts.push_back(prefix + name);
        }
        positions.push_back(static_cast<std::uint16_t>(position));
    }
    return positions;
}

void TableChoice::describe(Joined& joined) {
    std::set<std::uint64_t> runs;
    std::set<std::uint16_t> readouts;
    for (const Part& part : joined.parts) {
        runs.insert(run_of(*part.input));
        const std::vector<std::uint16_t>& own = readouts_[part.input - inputs_.data()];
        readouts.insert(own.begin(), own.end());
    }
    format::TableInfo& table = set_.tables.emplace_back(joined.parts.front().info());
    const std::optional<std::size_t> own = table.find(recording::readout_column);
    joined.adds_readout = readouts.size() > 1 && (!own || table.columns[*own].labels.empty());
    joined.adds_run = runs.size() > 1;
    if (joined.adds_readout) {
        add_first_column(table, {.name = std::string(recording::readout_column),
                                 .type = format::ColumnType::u16,
                                 .labels = set_.readouts});
    }
    if (joined.adds_run) {
        add_first_column(table, {.name = "run", .type = format::ColumnType::u64});
    }
}

std::vector<std::string> TableChoice::devices_of(std::size_t table) const {
    std::vector<std::string> devices;
    for (const Part& part : joined_[table].parts) {
        if (std::ranges::count(devices, part.input->name) == 0) {
            devices.push_back(part.input->name);
        }
    }
    return devices;
}

void TableChoice::require_distinct_names() const {
    for (std::size_t table = 1; table < joined_.size(); ++table) {
        const Part& one = joined_[table - 1].parts.front();
        const Part& other = joined_[table].parts.front();
        if (one.info().name != other.info().name) {
            continue;
        }
        const bool differ = one.info().columns != other.info().columns;
        throw UsageError(fmt::format(
            "'{}' and '{}' both have a table '{}', {}. Choose with {}{}",
            fmt::join(devices_of(table - 1), "', '"), fmt::join(devices_of(table), "', '"), one.info().name,
            differ ? "but with other columns" : "and of the same readout, so its rows would come twice",
            one.input->name == other.input->name ? "--node, --stream or the paths" : "--device",
            differ ? "" : ", or name both with it if they share the rows out between them"));
    }
}

void TableChoice::read(const recording::RowVisitor& visit) const {
    ConstantColumn<std::uint64_t> runs;
    ConstantColumn<std::uint16_t> readouts;
    format::TableView view;
    for (std::size_t index = 0; index < inputs_.size(); ++index) {
        FrameInput& input = inputs_[index];
        if (readouts_[index].empty()) {
            continue;
        }
        std::vector<std::optional<std::size_t>> targets(recording::tables_in(input.format).size());
        for (std::size_t table = 0; table < joined_.size(); ++table) {
            const auto part = std::ranges::find(joined_[table].parts, &input, &Part::input);
            if (part != joined_[table].parts.end()) {
                targets[part->table] = table;
            }
        }
        recording::read_rows(
            input, [&](std::size_t table, std::size_t readout, const format::TableView& rows) {
                const std::optional<std::size_t> target = targets[table];
                if (!target || rows.rows == 0) {
                    return;
                }
                view.info = &set_.tables[*target];
                view.rows = rows.rows;
                view.columns.clear();
                if (joined_[*target].adds_run) {
                    view.columns.push_back(runs.of(run_of(input), rows.rows));
                }
                if (joined_[*target].adds_readout) {
                    view.columns.push_back(readouts.of(readouts_[index][readout], rows.rows));
                }
                view.columns.insert(view.columns.end(), rows.columns.begin(), rows.columns.end());
                visit(*target, readouts_[index][readout], view);
            });
    }
}

}  // namespace weir::cli
