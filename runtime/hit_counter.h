#pragma once

#include <cstdint>
#include <unordered_map>
#include <vector>

#include "format/format.h"
#include "transport/link/batch.h"

namespace weir::runtime {

/// Whether the ledger counts the rows of `table`, which is one of `tables`, as hits.
bool is_table_of_hits(const format::TableInfo& table, const std::vector<format::TableInfo>& tables);

/// Nobody inside a node unpacks a packed handle, so its `stride` carries the count of its hits above the
/// codec.
inline constexpr unsigned packed_hits_shift = 8;

/// Counts the hits in the frames of one stream. It reads only the head of each table frame.
class HitCounter {
public:
    explicit HitCounter(const transport::StreamInfo& stream);

    /// False unless the stream's frames are tables, of which one holds hits.
    bool has_hits() const { return !tables_.empty(); }

    std::uint32_t count(ByteView frame) const;
    std::uint32_t count(const transport::Batch& batch) const { return has_hits() ? sum(batch) : 0; }

private:
    std::uint32_t sum(const transport::Batch& batch) const;

    /// The positions of the tables of hits.
    std::vector<std::uint16_t> tables_;
};

/// A HitCounter for each stream that a device has seen.
class HitCounters {
public:
    const HitCounter& of(const transport::StreamInfo& stream) {
        if (latest_ == nullptr || latest_->first != stream.id) {
            latest_ = &*by_stream_.try_emplace(stream.id, stream).first;
        }
        return latest_->second;
    }

private:
    std::unordered_map<std::uint64_t, HitCounter> by_stream_;
    const std::pair<const std::uint64_t, HitCounter>* latest_ = nullptr;
};

}  // namespace weir::runtime
