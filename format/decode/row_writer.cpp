#include "format/decode/row_writer.h"

namespace weir::format::decoding {
namespace {

constexpr std::size_t most_tables = 16;
constexpr std::size_t most_columns = 128;
/// The number of rows and their room come before a table's columns.
constexpr std::size_t table_words = 2;
/// A queue is short enough to stay in the fastest cache.
constexpr std::size_t queued_rows = 256;
constexpr std::size_t most_queued_values = 8;

/// A truth value is queued as a byte.
std::string queued_type(const Code::Source& source) {
    return source.type == "i1" ? "i8" : source.type;
}

Register queue_item(Code& code, const Code::Source& source, const Register& queue, const Register& index) {
    const std::string type = queued_type(source);
    return code.op("getelementptr {0}, {0}* {1}, i64 {2}", type, code.address(queue, "0", type), index);
}

Operand value_in(const RowWriter::Row& row, const std::string& column) {
    const auto found = std::ranges::find(row, column, &RowWriter::Row::value_type::first);
    return found == row.end() ? unknown_value() : found->second;
}

}  // namespace

TableInfo table_info(const TableFacts& table) {
    TableInfo info{.name = table.name};
    bool may_be_stale = false;
    for (const auto& [name, fact] : table.columns) {
        const Operand shape = fact.shape.value_or(Operand());
        info.columns.push_back({name, shape.column_type(), shape.is_list(), fact.may_be_unknown});
        may_be_stale |= fact.may_be_stale;
    }
    if (may_be_stale) {
        info.columns.push_back({std::string(stale_column)});
    }
    return info;
}

RowWriter::RowWriter(Code& code, Facts& facts, bool stores) : code_(code), facts_(facts) {
    std::size_t word = 1;
    for (const TableFacts& known : std::span(facts.tables).first(stores ? facts.tables.size() : 0)) {
        Table& table = tables_.emplace_back(Table{.info = table_info(known), .first_word = word});
        while (table.words.size() < table_words + Program::column_words * table.info.columns.size()) {
            table.words.push_back(code.get(code.word("%words", std::to_string(word++))));
        }
        table.rows = code.variable(table.words[0]);
        table.first_queued = code.variable(table.words[0]);
    }
}

void RowWriter::finish() {
    for (const Table& table : tables_) {
        if (table.empty_queue) {
            table.empty_queue();
        }
        code_.set(code_.word("%words", std::to_string(table.first_word)), code_.get(table.rows));
    }
}

std::size_t RowWriter::learn(const std::string& name, const Row& row) {
    auto table = std::ranges::find(facts_.tables, name, &TableFacts::name);
    if (table == facts_.tables.end()) {
        table = facts_.tables.insert(table, {name});
    }
    for (const auto& [column, value] : row) {
        if (column == stale_column) {
            throw Mistake("weir itself adds the column 'stale' where it is needed; choose another name");
        }
        if (std::ranges::count(row, column, &Row::value_type::first) > 1) {
            throw Mistake(fmt::format("the row has the column '{}' twice", column));
        }
        if (std::ranges::count(table->columns, column, &std::pair<std::string, Fact>::first) == 0) {
            table->columns.emplace_back(column, Fact());
            facts_.has_changed = true;
        }
    }
    if (facts_.tables.size() > most_tables || table->columns.size() > most_columns) {
        throw Mistake(
            fmt::format("there may be at most {} tables, of {} columns each", most_tables, most_columns));
    }
    for (auto& [column, fact] : table->columns) {
        try {
            facts_.has_changed |= fact.learn(value_in(row, column));
        } catch (const Mistake& mistake) {
            throw Mistake(fmt::format("column '{}': {}", column, mistake.what()));
        }
    }
    facts_.has_changed |= ++steps_[name] > table->steps;
    return table->steps = std::max(table->steps, steps_[name]);
}

Register RowWriter::array(const Table& table, std::size_t column, Program::ColumnWords word) {
    return code_.op("inttoptr i64 {} to i8*",
                    table.words[table_words + Program::column_words * column + word]);
}

std::vector<RowWriter::Cell> RowWriter::cells_of(const Table& table, const Row& row) {
    std::vector<Cell> cells;
    Register stale = "false";
    for (std::size_t column = 0; column < table.info.columns.size(); ++column) {
        const ColumnInfo& info = table.info.columns[column];
        const Operand value = info.name == stale_column ? math_.from_truth(stale) : value_in(row, info.name);
        stale = code_.either(stale, code_.both(value.stale, value.known));
        if (!info.is_list) {
            cells.push_back({value, info.type, column, Program::values_word});
        }
        if (info.may_be_unknown) {
            cells.push_back({math_.from_truth(value.known), ColumnType::u8, column, Program::known_word});
        }
    }
    return cells;
}

void RowWriter::add(const std::string& name, const Row& row) {
    const std::size_t steps = learn(name, row);
    const auto table = std::ranges::find(tables_, name, [](const Table& one) { return one.info.name; });
    if (table == tables_.end() || facts_.has_changed) {
        return;
    }
    const Register index = code_.get(table->rows);
    code_.require(code_.op("icmp ult i64 {}, {}", index, table->words[1]),
                  -static_cast<std::int64_t>(table->first_word + 1));
    const std::vector<Cell> cells = cells_of(*table, row);
    if (steps != 1 || !queue(*table, cells, index)) {
        for (const Cell& cell : cells) {
            math_.store(cell.value, cell.type, array(*table, cell.column, cell.word), index);
        }
    }
    for (std::size_t column = 0; column < table->info.columns.size(); ++column) {
        if (const ColumnInfo& info = table->info.columns[column]; info.is_list) {
            store_list(*table, column, value_in(row, info.name), index);
        }
    }
    code_.set(table->rows, code_.op("add i64 {}, 1", index));
}

bool RowWriter::queue(Table& table, const std::vector<Cell>& cells, const Register& row) {
    std::vector<Register> results;
    for (const Cell& cell : cells) {
        results.insert(results.end(), {cell.value.value, cell.value.known});
    }
    const std::vector<Code::Source> sources = code_.sources_of(results);
    if (sources.size() > most_queued_values || sources.size() + 2 > cells.size()) {
        return false;
    }
    std::vector<Register> queues(sources.size());
    std::ranges::generate(queues, [this] { return code_.array(8 * queued_rows); });
    table.empty_queue = [this, &table, cells, queues, maker = write_column_maker(sources, cells)] {
        const Register first = code_.get(table.first_queued);
        const Register end = code_.get(table.rows);
        std::string arguments = fmt::format("i64 {}, i64 {}", first, code_.op("sub i64 {}, {}", end, first));
        for (const Register& queue : queues) {
            arguments += ", i8* " + queue;
        }
        for (const Cell& cell : cells) {
            const std::size_t word =
                table.first_word + table_words + Program::column_words * cell.column + cell.word;
            arguments += ", i8* " + code_.op("inttoptr i64 {} to i8*",
                                             code_.get(code_.word("%words", std::to_string(word))));
        }
        code_.put("call void {}({})", maker, arguments);
        code_.set(table.first_queued, end);
    };
    const auto place = [&] { return code_.op("sub i64 {}, {}", row, code_.get(table.first_queued)); };
    const std::string has_room = code_.new_label();
    code_.enter_if(code_.op("icmp eq i64 {}, {}", place(), queued_rows), has_room);
    table.empty_queue();
    code_.jump(has_room);
    code_.begin(has_room);
    const Register index = place();
    for (std::size_t at = 0; at < sources.size(); ++at) {
        const Code::Source& source = sources[at];
        code_.set(queue_item(code_, source, queues[at], index),
                  source.type == "i1" ? code_.op("zext i1 {} to i8", source.name) : source.name,
                  queued_type(source));
    }
    return true;
}

/// The function gets the number of the first row, a count, a queue for each source and an array for each
/// cell.
std::string RowWriter::write_column_maker(const std::vector<Code::Source>& sources,
                                          const std::vector<Cell>& cells) {
    Code maker;
    std::string parameters = "i64 %first, i64 %count";
    const auto next_parameter = [&parameters] {
        const Register name = fmt::format("%p{}", parameters.size());
        parameters += ", i8* noalias " + name;
        return name;
    };
    maker.loop("%count", [&](const Register& index) {
        std::map<Register, Register> known;
        for (const Code::Source& source : sources) {
            const Register value =
                maker.get(queue_item(maker, source, next_parameter(), index), queued_type(source));
            known[source.name] = source.type == "i1" ? maker.op("trunc i8 {} to i1", value) : value;
        }
        const Register row = maker.op("add i64 %first, {}", index);
        for (Cell cell : cells) {
            cell.value.value = maker.repeat(code_, cell.value.value, known);
            cell.value.known = maker.repeat(code_, cell.value.known, known);
            Arithmetic(maker).store(cell.value, cell.type, next_parameter(), row);
        }
    });
    maker.put("ret void");
    return code_.add_function(maker, parameters);
}

void RowWriter::store_list(const Table& table, std::size_t column, const Operand& list, const Register& row) {
    const ColumnType type = table.info.columns[column].type;
    const std::size_t width = size_of(type);
    const Register starts = array(table, column, Program::starts_word);
    const Register start =
        math_.load(Element::of(ColumnType::u32), code_.address(starts, code_.op("mul i64 {}, 4", row))).value;
    const Register end = code_.op("add i64 {}, {}", start, code_.choose(list.known, list.value, "0"));
    const std::size_t room_word = table_words + Program::column_words * column + Program::value_room_word;
    code_.require(code_.op("icmp ule i64 {}, {}", end, table.words[room_word]),
                  -static_cast<std::int64_t>(table.first_word + room_word));
    math_.store({.value = end}, ColumnType::u32, starts, code_.op("add i64 {}, 1", row));
    const Register to =
        code_.address(array(table, column, Program::values_word), code_.op("mul i64 {}, {}", start, width));
    math_.for_each_element(list, [&](const Element& element) {
        if (element == Element::of(type) && list.stride == std::to_string(width)) {
            const Register from = code_.address(list.base, code_.op("mul i64 {}, {}", list.first, width));
            code_.copy(to, from, code_.op("mul i64 {}, {}", list.value, width));
            return;
        }
        // A loop that knows its stride can use vector instructions.
        Operand dense = list;
        dense.stride = std::to_string(element.size / 8);
        const std::string strided = code_.new_label();
        const std::string done = code_.new_label();
        const auto copy = [&](const Operand& from) {
            code_.loop(list.value, [&](const Register& index) {
                math_.store(math_.load_from(from, element, index), type, to, index);
            });
            code_.jump(done);
        };
        code_.enter_if(code_.op("icmp eq i64 {}, {}", list.stride, dense.stride), strided);
        copy(dense);
        code_.begin(strided);
        copy(list);
        code_.begin(done);
    });
}

}  // namespace weir::format::decoding
