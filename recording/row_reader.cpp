#include "recording/row_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <utility>

#include "core/options/units.h"

namespace weir::recording {
namespace {

/// Passes on those rows of a stream of tables that are of the input's wanted sources and readouts.
class StoredRowFilter {
public:
    StoredRowFilter(const FrameInput& input, const RowVisitor& visit)
        : input_(input), set_(*input.format.stored_tables()), visit_(visit) {
        for (const format::TableInfo& table : set_.tables) {
            kept_.emplace_back(table);
        }
    }

    void pass(std::size_t table, std::size_t readout, const format::TableView& rows) {
        keep_.assign(rows.rows, input_.sources.empty() ? 1 : 0);
        for (const WantedSource& source : input_.sources) {
            add_source(source, rows);
        }
        if (!input_.readouts.empty()) {
            drop_other_readouts(readout, rows);
        }
        chosen_.clear();
        for (std::uint32_t row = 0; row < rows.rows; ++row) {
            if (keep_[row] != 0) {
                chosen_.push_back(row);
            }
        }
        if (!chosen_.empty()) {
            kept_[table].clear();
            kept_[table].append(rows, chosen_);
            visit_(table, readout, kept_[table].view());
        }
    }

private:
    /// Clears the flag of each row whose value in the column is not known to pass the test.
    template <class Test>
    static void require(const format::TableView& rows, std::size_t column, std::vector<char>& flags,
                        Test test) {
        const format::ColumnInfo& info = rows.info->columns[column];
        const format::ColumnView& values = rows.columns[column];
        format::with_type(info.type, [&]<class T>(T) {
            for (std::size_t row = 0; row < rows.rows; ++row) {
                bool passes = false;
                if constexpr (std::is_integral_v<T>) {
                    passes = !info.is_list && values.is_known(row) && test(values.at<T>(row));
                }
                flags[row] = passes ? flags[row] : char{0};
            }
        });
    }

    void add_source(const WantedSource& source, const format::TableView& rows) {
        matches_.assign(rows.rows, source.address.empty() ? 1 : 0);
        for (const auto& field : source.fields) {
            const std::optional<std::size_t> column = rows.info->find(field.first);
            if (!column) {
                return;
            }
            require(rows, *column, matches_, [&](auto value) { return std::cmp_equal(value, field.second); });
        }
        std::ranges::transform(keep_, matches_, keep_.begin(), std::logical_or());
    }

    void drop_other_readouts(std::size_t readout, const format::TableView& rows) {
        const auto is_wanted = [this](const std::vector<std::string>& names, std::size_t position) {
            return position < names.size() && std::ranges::count(input_.readouts, names[position]) != 0;
        };
        const std::optional<std::size_t> column = rows.info->find(readout_column);
        if (column && !rows.info->columns[*column].labels.empty()) {
            require(rows, *column, keep_, [&](auto value) {
                return is_wanted(rows.info->columns[*column].labels, static_cast<std::size_t>(value));
            });
        } else if (!is_wanted(set_.readouts, readout)) {
            keep_.assign(rows.rows, 0);
        }
    }

    const FrameInput& input_;
    const format::TableSet& set_;
    const RowVisitor& visit_;
    std::deque<format::Rows> kept_;
    /// A flag for each row.
    std::vector<char> keep_;
    std::vector<char> matches_;
    std::vector<std::uint32_t> chosen_;
};

void read_wanted_rows(FrameInput& input, const RowVisitor& visit) {
    RowReader reader(input.format);
    InputCursor cursor(input, reader.decoder());
    format::Decoder::Undecoded undecoded;
    for (auto frames = cursor.next(); !frames.empty(); frames = cursor.next()) {
        while (!frames.empty()) {
            const bool is_wanted = cursor.wants(frames.front());
            std::size_t count = 1;
            while (count < frames.size() && cursor.wants(frames[count]) == is_wanted) {
                ++count;
            }
            if (is_wanted) {
                const format::Decoder::Undecoded before = reader.undecoded();
                reader.read(frames.first(count), visit);
                const format::Decoder::Undecoded& after = reader.undecoded();
                undecoded.frames += after.frames - before.frames;
                undecoded.bytes += after.bytes - before.bytes;
                undecoded.cause = after.frames != before.frames ? after.cause : undecoded.cause;
            } else {
                reader.pass_over(frames.first(count));
            }
            frames = frames.subspan(count);
        }
    }
    cursor.finish();
    input.findings.undecoded = undecoded;
}

}  // namespace

const std::vector<format::TableInfo>& tables_in(const format::Format& format) {
    return format.stored_tables() != nullptr ? format.stored_tables()->tables : format.tables();
}

RowReader::RowReader(const format::Format& format) : format_(format) {
    if (format.stored_tables() == nullptr) {
        decoder_.emplace(format);
    }
}

void RowReader::read(std::span<const RecordedFrame> frames, const RowVisitor& visit) {
    if (!decoder_) {
        for (const RecordedFrame& frame : frames) {
            if (const auto head = format::read_table_frame(frame.bytes, *format_.stored_tables(), view_)) {
                visit(head->table, head->readout, view_);
            } else {
                unfit_ = {unfit_.frames + 1, unfit_.bytes + frame.bytes.size(),
                          "the frame does not fit the stream's tables"};
            }
        }
        return;
    }
    for (; !frames.empty(); frames = frames.subspan(consecutive_.size())) {
        consecutive_.clear();
        for (const RecordedFrame& frame : frames) {
            if (frame.number != frames.front().number + consecutive_.size()) {
                break;
            }
            consecutive_.push_back(frame.bytes);
        }
        decode(frames.front().number, consecutive_, visit);
    }
}

void RowReader::pass_over(std::span<const RecordedFrame> frames) {
    if (format_.has_state()) {
        read(frames,
             [](std::size_t /*table*/, std::size_t /*readout*/, const format::TableView& /*rows*/) {});
    }
}

void RowReader::decode(std::uint64_t first, std::span<const ByteView> frames, const RowVisitor& visit) {
    for (std::size_t used = 0; used < frames.size();) {
        used += decoder_->decode(first + used, frames.subspan(used));
        const std::span<format::Rows> tables = decoder_->decoder().tables();
        for (std::size_t table = 0; table < tables.size(); ++table) {
            if (tables[table].size() != 0) {
                visit(table, 0, tables[table].view());
                tables[table].clear();
            }
        }
    }
}

void read_rows(FrameInput& input, const RowVisitor& visit) {
    if (input.format.stored_tables() == nullptr || (input.sources.empty() && input.readouts.empty())) {
        read_wanted_rows(input, visit);
        return;
    }
    StoredRowFilter filter(input, visit);
    read_wanted_rows(input, std::bind_front(&StoredRowFilter::pass, &filter));
}

std::string undecoded_text(const format::Decoder::Undecoded& undecoded) {
    const bool is_one = undecoded.frames == 1;
    return fmt::format("{} frame{} ({}) cannot be decoded, and give{} no rows. {}: {}",
                       count_text(undecoded.frames), is_one ? "" : "s", size_text(undecoded.bytes),
                       is_one ? "s" : "", is_one ? "The cause" : "The last cause", undecoded.cause);
}

}  // namespace weir::recording
