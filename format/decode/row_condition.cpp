#include "format/decode/row_condition.h"

#include "format/decode/expression.h"
#include "format/decode/jit.h"

namespace weir::format {
namespace decoding {
namespace {

/// The values of one row.
class RowNames final : public Names {
public:
    RowNames(Code& code, const TableInfo& table, Register row)
        : code_(code), table_(table), row_(std::move(row)) {}

    std::optional<Operand> find(const std::string& name) override {
        const std::optional<std::size_t> column = table_.find(name);
        if (!column) {
            return std::nullopt;
        }
        const ColumnInfo& info = table_.columns[*column];
        const Element element = Element::of(info.type);
        const Register values = array(*column, offsetof(ColumnView, values));
        Operand result;
        if (info.is_list) {
            const Register starts = array(*column, offsetof(ColumnView, starts));
            const Register start = item(starts, ColumnType::u32, row_).value;
            const Register end = item(starts, ColumnType::u32, code_.op("add i64 {}, 1", row_)).value;
            result = list_of(element, values, code_.op("sub i64 {}, {}", end, start));
            result.first = start;
        } else {
            result = item(values, info.type, row_);
        }
        if (info.may_be_unknown) {
            result.known =
                math_.truth(item(array(*column, offsetof(ColumnView, known)), ColumnType::u8, row_));
        }
        return result;
    }

    std::vector<std::string> all() const override {
        std::vector<std::string> names;
        std::ranges::transform(table_.columns, std::back_inserter(names), &ColumnInfo::name);
        return names;
    }

private:
    Register array(std::size_t column, std::size_t member) {
        return code_.get(
            code_.address("%columns", std::to_string(column * sizeof(ColumnView) + member), "i8*"), "i8*");
    }

    Operand item(const Register& values, ColumnType type, const Register& index) {
        return math_.load(Element::of(type),
                          code_.address(values, code_.op("mul i64 {}, {}", index, size_of(type))));
    }

    Code& code_;
    Arithmetic math_{code_};
    const TableInfo& table_;
    Register row_;
};

std::string write_row_condition(const TableInfo& table, std::string_view expression) {
    Code code;
    Arithmetic math(code);
    const Register count = code.variable("0");
    code.loop("%rows", [&](const Register& row) {
        RowNames names(code, table, row);
        const Operand value = evaluate(expression, code, names);
        const Operand holds = math.from_truth(code.both(value.known, math.truth(value)));
        // Every row is written, and the next overwrites it unless it counts. So no branch depends on the
        // data.
        const Register before = code.get(count);
        math.store({.value = row}, ColumnType::u32, "%selected", before);
        code.set(count, code.op("add i64 {}, {}", before, holds.value));
    });
    code.put("ret i64 {}", code.get(count));
    return code.finish("i8* noalias %columns, i64 %rows, i8* noalias %selected");
}

}  // namespace
}  // namespace decoding

RowCondition::RowCondition(const TableInfo& table, const Value& expression) {
    try {
        text_ = decoding::write_row_condition(table, expression.as_text());
    } catch (const decoding::Mistake& mistake) {
        expression.fail(fmt::format("in {}: {}", expression.describe(), mistake.what()));
    }
}

void RowCondition::select(const TableView& view, std::vector<std::uint32_t>& rows) {
    if (function_ == nullptr) {
        function_ = reinterpret_cast<Function>(decoding::compile_to_machine_code(text_));
    }
    rows.resize(view.rows);
    rows.resize(function_(view.columns.data(), view.rows, rows.data(), nullptr));
}

}  // namespace weir::format
