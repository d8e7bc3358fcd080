#include "runtime/hit_counter.h"

#include <algorithm>

#include "format/table.h"

namespace weir::runtime {

bool is_table_of_hits(const format::TableInfo& table, const std::vector<format::TableInfo>& tables) {
    // Where `hits` has no clock, the rows in `untimed` have come from another table.
    const auto is_timed_hits = [](const format::TableInfo& other) {
        return other.name == "hits" && other.clock;
    };
    return table.name == "hits" || (table.name == "untimed" && std::ranges::any_of(tables, is_timed_hits));
}

HitCounter::HitCounter(const transport::StreamInfo& stream) {
    // Few streams are tables, and the descriptions of the others need not be parsed.
    if (stream.format.find("\"stored_tables\"") == std::string::npos) {
        return;
    }
    const Value description = parse_json(stream.format);
    const std::vector<format::TableInfo> tables = format::read_table_set(description["stored_tables"]).tables;
    for (std::size_t position = 0; position < tables.size(); ++position) {
        if (is_table_of_hits(tables[position], tables)) {
            tables_.push_back(static_cast<std::uint16_t>(position));
        }
    }
}

std::uint32_t HitCounter::count(ByteView frame) const {
    if (!has_hits() || frame.size() < sizeof(format::TableHead)) {
        return 0;
    }
    const auto head = load<format::TableHead>(frame.data());
    return std::ranges::find(tables_, head.table) != tables_.end() ? head.rows : 0;
}

std::uint32_t HitCounter::sum(const transport::Batch& batch) const {
    if (batch.is_packed()) {
        return batch.handle().stride >> packed_hits_shift;
    }
    std::uint32_t hits = 0;
    for (std::uint32_t index = 0; index < batch.size(); ++index) {
        hits += count(batch.frame(index));
    }
    return hits;
}

}  // namespace weir::runtime
