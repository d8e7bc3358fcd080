#pragma once

#include "format/decode/scope.h"

namespace weir::format::decoding {

/// The columns of a table, as far as the facts go.
TableInfo table_info(const TableFacts& table);

/// Writes the code that appends rows to the tables.
///
/// Finding the rows takes branches, and so goes one word at a time, but working out their columns need not.
/// Where it pays, a row is first only *queued* as the few values that it is made from, such as its word and a
/// marker. A loop without branches, which LLVM turns into vector instructions, then makes the columns of many
/// rows at once.
class RowWriter {
public:
    using Row = std::vector<std::pair<std::string, Operand>>;

    /// Call it at the start of the function. Unless it `stores`, it only learns facts.
    RowWriter(Code& code, Facts& facts, bool stores);

    /// A column that the row lacks is unknown. Throws Mistake.
    void add(const std::string& table, const Row& row);
    /// Call it where the function succeeds.
    void finish();

private:
    struct Table {
        TableInfo info;
        /// Where its words start, and their values. See Program::Function.
        std::size_t first_word = 0;
        std::vector<Register> words;
        /// The address of the number of its rows.
        Register rows;
        /// For a table with a queue: the address of the number of the first queued row, and the call that
        /// empties it.
        Register first_queued;
        std::function<void()> empty_queue;
    };

    /// A number that a row puts into one of its table's arrays.
    struct Cell {
        Operand value;
        ColumnType type;
        std::size_t column;
        Program::ColumnWords word;
    };

    /// Returns how many steps add to the table.
    std::size_t learn(const std::string& table, const Row& row);
    std::vector<Cell> cells_of(const Table& table, const Row& row);
    /// Returns false, having done nothing, if a queue would not pay.
    bool queue(Table& table, const std::vector<Cell>& cells, const Register& row);
    std::string write_column_maker(const std::vector<Code::Source>& sources, const std::vector<Cell>& cells);
    void store_list(const Table& table, std::size_t column, const Operand& list, const Register& row);
    Register array(const Table& table, std::size_t column, Program::ColumnWords word);

    Code& code_;
    Arithmetic math_{code_};
    Facts& facts_;
    std::vector<Table> tables_;
    /// The steps so far, by table.
    std::map<std::string, std::size_t> steps_;
};

}  // namespace weir::format::decoding
