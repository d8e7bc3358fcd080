#pragma once

#include "format/decode/scope.h"

namespace weir::format::decoding {

/// The columns of a table, as far as the facts go.
TableInfo table_info(const TableFacts& table);

/// Writes the code that appends rows to the tables.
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
    };

    void learn(const std::string& table, const Row& row);
    void store_list(const Table& table, std::size_t column, const Operand& list, const Register& row);
    Register array(const Table& table, std::size_t column, Program::ColumnWords word);

    Code& code_;
    Arithmetic math_{code_};
    Facts& facts_;
    std::vector<Table> tables_;
};

}  // namespace weir::format::decoding
