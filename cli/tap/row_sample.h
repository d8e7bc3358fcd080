#pragma once

#include <deque>
#include <string>

#include "recording/row_reader.h"

namespace weir::cli {

/// The first rows that one frame gives to each table, for `weir tap` to show.
class RowSample {
public:
    /// It keeps at most `most` rows of each table.
    explicit RowSample(std::size_t most) : most_(most) {}

    void clear();
    /// Replaces the sample with the rows of this frame. The reader's format must outlive them.
    void take(recording::RowReader& reader, const recording::RecordedFrame& frame);

    /// Indented lines, with nothing in them that a terminal would obey.
    std::string text() const;
    /// The members `tables` and `undecoded` of a JSON object, each after a comma. Empty after clear().
    std::string json_members() const;

private:
    struct Table {
        format::Rows first;
        std::size_t rows = 0;
    };

    std::size_t most_;
    bool is_taken_ = false;
    std::deque<Table> tables_;
    /// Why the frame cannot be decoded, or empty.
    std::string cause_;
};

}  // namespace weir::cli
