#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recording/row_reader.h"

namespace weir::cli {

/// Decides which tables an export has, and from which streams their rows come.
///
/// Tables of one name and with the same columns become one, which gets the columns `run` and `readout` if
/// they are needed to tell its rows apart. A board's frames are not decoded if a stage's tables of them are
/// there too. Tables that may hold the same rows, or whose columns differ, stay apart under one name.
class TableChoice {
public:
    /// `name` chooses one table, or nothing all. With `joins_all`, the user has named the streams, so they
    /// are joined even if they may hold the same rows. `inputs` must outlive this.
    TableChoice(std::vector<recording::FrameInput>& inputs, const std::optional<std::string>& name,
                bool joins_all);

    const format::TableSet& set() const { return set_; }
    /// The devices whose rows a table has, each once.
    std::vector<std::string> devices_of(std::size_t table) const;

    /// Throws a UsageError that says what to choose if two tables have one name.
    void require_distinct_names() const;

    /// Passes all rows to `visit`, stream by stream, and sets the findings of the inputs that it reads.
    void read(const recording::RowVisitor& visit) const;

private:
    /// One table of one input.
    struct Part {
        recording::FrameInput* input;
        std::size_t table;

        const format::TableInfo& info() const { return recording::tables_in(input->format)[table]; }
    };

    /// The parts that make one table of `set_`, and the columns that it has in front of theirs.
    struct Joined {
        std::vector<Part> parts;
        bool adds_run = false;
        bool adds_readout = false;
    };

    void join(std::vector<Part> parts, bool joins_all);
    void describe(Joined& joined);
    /// The positions in `set_.readouts` of the input's readouts. It adds those that are new.
    std::vector<std::uint16_t> place_readouts(const recording::FrameInput& input);

    std::vector<recording::FrameInput>& inputs_;
    /// For each input, what place_readouts() has returned.
    std::vector<std::vector<std::uint16_t>> readouts_;
    /// In the order of `set_.tables`.
    std::vector<Joined> joined_;
    format::TableSet set_;
};

/// The names of the inputs' tables, each once.
std::vector<std::string> table_names(const std::vector<recording::FrameInput>& inputs);

}  // namespace weir::cli
