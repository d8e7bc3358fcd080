#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <optional>

#include "core/error.h"
#include "core/text.h"
#include "devices/device_types.h"
#include "devices/stages/conditions.h"
#include "devices/stages/row_filter.h"
#include "runtime/per_format.h"

namespace weir::devices {
namespace {

/// A filter's `where` on the fields of a format. Each frame of a batch becomes a row of its fields.
class FieldExpression {
public:
    /// Throws UsageError, with the place, unless the expression fits the fields.
    FieldExpression(const Value& expression, const format::Format& format)
        : format_(format), table_(table_of_fields(format)), rows_(table_), condition_(table_, expression) {
        const std::string text = expression.as_text();
        for (std::size_t column = 0; column < table_.columns.size(); ++column) {
            if (text.find(table_.columns[column].name) != std::string::npos) {
                used_.push_back(column);
            }
        }
    }
    FieldExpression(const FieldExpression&) = delete;
    FieldExpression& operator=(const FieldExpression&) = delete;

    /// Compiles the expression now, and not at the first frame.
    void compile() { condition_.select(rows_.view(), selected_); }

    /// The positions of the frames for which the expression holds. They are valid until the next call.
    std::span<const std::uint32_t> select(const transport::Batch& batch) {
        const std::size_t header = format_.header();
        rows_.reserve(batch.size());
        rows_.set_size(batch.size());
        for (const std::size_t column : used_) {
            const format::Field& field = format_.fields()[column].field;
            std::byte* const values = rows_.column(column).values.data();
            format::with_type(table_.columns[column].type, [&]<class T>(T) {
                for (std::uint32_t index = 0; index < batch.size(); ++index) {
                    const ByteView frame = batch.frame(index);
                    store(values + index * sizeof(T),
                          static_cast<T>(frame.size() >= header ? field.read(frame.data()) : 0));
                }
            });
        }
        condition_.select(rows_.view(), selected_);
        return selected_;
    }

private:
    static format::TableInfo table_of_fields(const format::Format& format) {
        format::TableInfo table;
        for (const auto& [name, field] : format.fields()) {
            table.columns.push_back(
                {.name = name,
                 .type = field.width() <= 32 ? format::ColumnType::u32 : format::ColumnType::u64});
        }
        return table;
    }

    format::Format format_;
    format::TableInfo table_;
    format::Rows rows_;
    format::RowCondition condition_;
    /// The fields whose names occur in the expression. The others need not be read.
    std::vector<std::size_t> used_;
    std::vector<std::uint32_t> selected_;
};

bool has_conditions(const Value& options) {
    return !options["where"].is_null() || !condition_entries(options, "keep").empty();
}

class Filter final : public runtime::Stage {
public:
    explicit Filter(const runtime::DeviceContext& context)
        : options_(context.options),
          counters_(context.counters),
          has_conditions_(has_conditions(options_)),
          prescale_(options_["prescale"].as_count()),
          tests_([this](const format::Format& format) { return bind(format); }) {
        // Expressions are compiled now, when no heartbeat is due yet. The process keeps the machine code.
        for (const runtime::Upstream& source : context.upstream) {
            if (has_conditions_ &&
                (source.format.stored_tables() != nullptr || options_["table"].is_null())) {
                bind(source.format);
            }
        }
    }

    void process(const transport::Batch& batch, runtime::Verdict& verdict) override {
        const Tests* tests = has_conditions_ ? tests_.of(batch.stream()).get() : nullptr;
        if (tests != nullptr && tests->where) {
            for (const std::uint32_t index : tests->where->select(batch)) {
                if ((batch.first() + index) % prescale_ == 0 && tests->keep->keeps(batch.frame(index))) {
                    verdict.keep(index);
                }
            }
            return;
        }
        const std::uint64_t first = (prescale_ - batch.first() % prescale_) % prescale_;
        // The bound keeps the index from wrapping.
        const std::uint64_t step = std::min<std::uint64_t>(prescale_, batch.size());
        for (std::uint64_t next = first; next < batch.size(); next += step) {
            const auto index = static_cast<std::uint32_t>(next);
            if (tests != nullptr && tests->rows) {
                tests->rows->apply(batch.frame(index), index, verdict);
            } else if (tests == nullptr || tests->keep->keeps(batch.frame(index))) {
                verdict.keep(index);
            }
        }
    }

private:
    /// The conditions for one format: `rows` for tables, and the others for any other frames.
    struct Tests {
        std::unique_ptr<RowFilter> rows;
        std::vector<Condition> conditions;
        std::optional<Selection> keep;
        std::unique_ptr<FieldExpression> where;
    };

    std::unique_ptr<Tests> bind(const format::Format& format) const {
        auto tests = std::make_unique<Tests>();
        if (format.stored_tables() != nullptr) {
            tests->rows = std::make_unique<RowFilter>(options_, format);
            tests->rows->start(counters_);
            return tests;
        }
        if (!options_["table"].is_null()) {
            options_["table"].fail("it cuts on a table, but another node sends frames that are no tables");
        }
        tests->conditions = read_conditions(options_, "keep");
        tests->keep.emplace(tests->conditions, format);
        if (!options_["where"].is_null()) {
            tests->where = std::make_unique<FieldExpression>(options_["where"], format);
            tests->where->compile();
        }
        return tests;
    }

    const Value& options_;
    NamedCounters& counters_;
    bool has_conditions_;
    std::uint64_t prescale_;
    runtime::PerFormat<std::unique_ptr<Tests>> tests_;
};

/// What another node sends is known only when it comes, so for a link the key `table` decides.
bool sends_tables(const runtime::Upstream& source, const Value& options) {
    return source.format.stored_tables() != nullptr || (source.is_remote() && !options["table"].is_null());
}

void check_frame_filter(const Value& options, std::span<const runtime::Upstream> upstream) {
    if (!options["table"].is_null()) {
        options["table"].fail("'table' is for a filter that gets tables: put a 'decode' stage before it");
    }
    try {
        check_conditions(options, "keep", upstream);
        for (const runtime::Upstream& source : upstream) {
            if (!options["where"].is_null()) {
                const FieldExpression fits(options["where"], source.format);
            }
        }
    } catch (const UsageError& error) {
        const bool could_decode = std::ranges::any_of(
            upstream, [](const runtime::Upstream& source) { return !source.format.tables().empty(); });
        const bool is_remote = std::ranges::any_of(upstream, &runtime::Upstream::is_remote);
        throw UsageError(fmt::format("{}{}", error.what(),
                                     could_decode
                                         ? ". To cut on the columns of hits, put a 'decode' stage first"
                                     : is_remote ? ". If the link brings tables, add 'table: hits'"
                                                 : ""));
    }
}

void check_filter(const Value& options, std::span<const runtime::Upstream> upstream) {
    const auto has_tables = [&](const runtime::Upstream& source) { return sends_tables(source, options); };
    if (std::ranges::none_of(upstream, has_tables)) {
        check_frame_filter(options, upstream);
        return;
    }
    if (!has_conditions(options)) {
        return;
    }
    for (const runtime::Upstream& source : upstream) {
        if (!has_tables(source)) {
            options.fail(fmt::format("it gets tables, and also the frames of {}: use one filter for each",
                                     in_quotes(source.device)));
        }
        if (source.format.stored_tables() != nullptr) {
            const RowFilter fits(options, source.format);
        }
    }
}

runtime::Product filter_product(const Value& options, std::span<const runtime::Upstream> upstream) {
    runtime::Product product;
    for (const runtime::Upstream& source : upstream) {
        if (has_conditions(options) && sends_tables(source, options)) {
            product.kind = runtime::Product::Kind::rewritten;
            product.longest = std::max(product.longest, source.slot_size);
        }
    }
    return product;
}

}  // namespace

const runtime::DeviceType& filter_type() {
    static const runtime::DeviceType type{
        .name = "filter",
        .summary = "Forwards some frames, or some rows of a table, and counts the others as filtered or cut.",
        .schema =
            {
                {.name = "keep",
                 .kind = OptionKind::any,
                 .help = "For each named field or column, the value, list or {min, max} that it must have."},
                {.name = "where",
                 .kind = OptionKind::text,
                 .help = "An expression of the fields or columns that must hold, such as `adc > 2 * tdc`."},
                {.name = "table",
                 .kind = OptionKind::text,
                 .help = "If it gets tables, the one whose rows it cuts. By default `hits`."},
                {.name = "prescale",
                 .kind = OptionKind::count,
                 .help = "Keeps only frames whose number in their stream is a multiple of this.",
                 .fallback = "1",
                 .least = 1},
            },
        .check = check_filter,
        .make_stage = [](const runtime::DeviceContext& context) -> std::unique_ptr<runtime::Stage> {
            return std::make_unique<Filter>(context);
        },
        .product = filter_product,
    };
    return type;
}

}  // namespace weir::devices
