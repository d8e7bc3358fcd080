#include "cli/export/table_export.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <numeric>

#include "cli/export/csv_writer.h"
#include "cli/export/output_file.h"
#include "core/error.h"
#include "core/log.h"
#include "core/options/options.h"
#include "core/text.h"
#include "format/presets.h"

namespace weir::cli {
namespace {

/// The preset that is this format with a layout, as for a recording from before that preset had one.
std::optional<std::string_view> preset_with_layout(const format::Format& recorded) {
    for (const std::string_view name : format::preset_names()) {
        const Value keys = format::preset_description(name);
        if (!keys.has("layout") || !keys.has("length") || !keys.has("magic")) {
            continue;
        }
        const Value preset = format::Format::parse(name).description();
        if (to_json(preset["magic"]) == to_json(recorded.description()["magic"])) {
            return name;
        }
    }
    return std::nullopt;
}

[[noreturn]] void fail_without_tables(Inputs& inputs, const Arguments& arguments) {
    if (arguments.has("--format")) {
        throw UsageError("--format: the format has no `layout` with a `row`, so its frames give no table");
    }
    if (inputs.recording() == nullptr) {
        throw UsageError(fmt::format("to decode {}, give its --format; `weir guess` may find it",
                                     inputs.streams().front().path));
    }
    for (const recording::FrameInput& input : inputs.streams()) {
        if (const std::optional<std::string_view> preset = preset_with_layout(input.format)) {
            throw UsageError(fmt::format("the frames of {} were recorded without a `layout`; try --format {}",
                                         input.title(), *preset));
        }
    }
    throw UsageError(
        "the recording has no tables, and no frames whose format has a `layout`; give one with --format");
}

/// Gathers the rows of one table into frames of about a MiB, since a reader pays for each frame.
class TableFrameWriter {
public:
    TableFrameWriter(const format::TableInfo& info, std::size_t table, OutputFile& output)
        : head_{.table = static_cast<std::uint16_t>(table)}, held_(info), output_(output) {}

    void add(std::size_t readout, const format::TableView& rows) {
        if (readout != head_.readout) {
            flush();
            head_.readout = static_cast<std::uint16_t>(readout);
        }
        if (format::table_frame_size(rows, rows.rows) >= mib / 8) {
            flush();
            write(rows);
            return;
        }
        if (all_.size() < rows.rows) {
            all_.resize(rows.rows);
            std::iota(all_.begin(), all_.end(), 0);
        }
        held_.append(rows, std::span(all_).first(rows.rows));
        if (format::table_frame_size(held_.view(), held_.size()) >= mib) {
            flush();
        }
    }

    void flush() {
        write(held_.view());
        held_.clear();
    }

private:
    void write(format::TableView rows) {
        for (; rows.rows != 0; rows.drop_front(head_.rows)) {
            head_.rows =
                static_cast<std::uint32_t>(std::max<std::size_t>(format::rows_that_fit(rows, 2 * mib), 1));
            frame_.resize(format::table_frame_size(rows, head_.rows));
            format::write_table_frame(frame_, head_, rows);
            output_.write(frame_);
        }
    }

    format::TableHead head_;
    format::Rows held_;
    OutputFile& output_;
    /// The numbers from 0 on, to choose all rows.
    std::vector<std::uint32_t> all_;
    std::vector<std::byte> frame_;
};

}  // namespace

TableChoice choose_tables(Inputs& inputs, const Arguments& arguments, bool only_one) {
    const std::vector<std::string> names = table_names(inputs.streams());
    if (names.empty()) {
        fail_without_tables(inputs, arguments);
    }
    std::optional<std::string> name = arguments.get("--table");
    if (!name && only_one) {
        name = names.size() == 1 ? names.front() : "hits";
    }
    if (name && std::ranges::count(names, *name) == 0) {
        throw UsageError(fmt::format("--table: there is no table {}; the tables are '{}'", in_quotes(*name),
                                     fmt::join(names, "', '")));
    }
    if (name == "hits" && std::ranges::count(names, "untimed") != 0) {
        log_info("hits without a usable time are not in the table 'hits', but in 'untimed'");
    }
    for (const recording::FrameInput& input : inputs.streams()) {
        if (name && recording::tables_in(input.format).empty() && input.recorded()->longest != 0) {
            log_info("the frames of {} are left out, as their format has no `layout`", input.title());
        }
    }
    return {inputs.streams(), name, arguments.all("--device").size() > 1};
}

std::uint64_t write_csv(const TableChoice& choice, const std::string& path) {
    OutputFile output(path, OutputFile::Content::text);
    CsvWriter writer(choice.set().tables.front(), output);
    std::uint64_t count = 0;
    choice.read([&](std::size_t /*table*/, std::size_t /*readout*/, const format::TableView& rows) {
        writer.write(rows);
        count += rows.rows;
    });
    output.close();
    return count;
}

std::uint64_t write_table_frames(const TableChoice& choice, const std::string& path) {
    OutputFile output(path);
    output.write(text_bytes(to_json(to_value(choice.set())) + "\n"));
    output.flush();
    std::deque<TableFrameWriter> writers;
    for (const format::TableInfo& table : choice.set().tables) {
        writers.emplace_back(table, writers.size(), output);
    }
    std::uint64_t count = 0;
    choice.read([&](std::size_t table, std::size_t readout, const format::TableView& rows) {
        writers[table].add(readout, rows);
        count += rows.rows;
    });
    for (TableFrameWriter& writer : writers) {
        writer.flush();
    }
    output.close();
    return count;
}

}  // namespace weir::cli
