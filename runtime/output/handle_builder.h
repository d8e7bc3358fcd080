#pragma once

#include "format/framer.h"
#include "transport/link/batch.h"
#include "transport/link/pool.h"

namespace weir::runtime {

/// Gathers frames into one handle: with a stride for as long as they are all alike, and then with a table.
class HandleBuilder {
public:
    /// A uniform handle of fewer frames gets a table when an odd one comes. A longer one is worth closing.
    static constexpr std::uint32_t short_run = 64;

    /// Tables go into `tables`, a part of `pool`. A handle names at most `most_bytes`, which arrived within
    /// `most_time`.
    HandleBuilder(ByteSpan pool, transport::FifoSpace& tables, ByteCount most_bytes, Duration most_time)
        : pool_(pool),
          tables_(tables),
          most_bytes_(most_bytes),
          most_delay_(std::min<WallTime>(static_cast<WallTime>(most_time.count()), UINT32_MAX)) {}

    std::uint32_t size() const { return handle_.count; }
    bool has_table() const { return handle_.kind == transport::HandleKind::table; }

    /// Returns false when the frame needs a new handle. `tables` must have room in place for short_run rows.
    bool add(ByteCount offset, std::uint32_t length, WallTime arrival) {
        if (handle_.count == 0) {
            handle_ = {.offset = offset, .arrival = arrival, .length = length};
        } else if (handle_.count == transport::max_handle_frames ||
                   handle_.bytes + ByteCount{length} > most_bytes_ ||
                   (!continues_stride(offset, length, arrival) && !add_row(offset, length, arrival))) {
            return false;
        }
        ++handle_.count;
        handle_.bytes += length;
        return true;
    }

    /// Adds the leading frames that are as long as the last and fit the stride or table, and returns how
    /// many. Their offsets count from `start`, and they arrived with the last one.
    std::size_t add_alike(ByteCount start, std::span<const format::FrameSpan> frames) {
        const std::uint32_t length = handle_.length;
        if (handle_.count < 2 || length == 0 || (has_table() && last_row_.length != length)) {
            return 0;
        }
        const auto most = std::min<std::size_t>({frames.size(), transport::max_handle_frames - handle_.count,
                                                 (most_bytes_ - handle_.bytes) / length});
        std::uint32_t count = 0;
        if (has_table()) {
            std::byte* const rows =
                pool_.data() + handle_.offset + handle_.count * sizeof(transport::FrameEntry);
            for (const std::uint32_t delay = last_row_.delay; count < most && frames[count].length == length;
                 ++count) {
                store(rows + count * sizeof(transport::FrameEntry),
                      transport::FrameEntry{start + frames[count].offset, length, delay});
            }
            tables_.take(count * sizeof(transport::FrameEntry));
        } else {
            const std::uint32_t stride = handle_.stride;
            ByteCount next = handle_.offset + ByteCount{handle_.count} * stride - start;
            for (; count < most && frames[count].offset == next && frames[count].length == length; ++count) {
                next += stride;
            }
        }
        handle_.count += count;
        handle_.bytes += count * length;
        return count;
    }

    /// The handle so far, but for its numbers. The builder is empty after it.
    transport::Handle take() { return std::exchange(handle_, {}); }

private:
    bool continues_stride(ByteCount offset, std::uint32_t length, WallTime arrival) {
        if (has_table() || length != handle_.length || arrival != handle_.arrival) {
            return false;
        }
        if (handle_.count == 1) {
            handle_.stride = static_cast<std::uint32_t>(offset - handle_.offset);
        }
        return offset == handle_.offset + ByteCount{handle_.count} * handle_.stride;
    }

    bool add_row(ByteCount offset, std::uint32_t length, WallTime arrival) {
        if (arrival - handle_.arrival > most_delay_ || (!has_table() && handle_.count >= short_run)) {
            return false;
        }
        if (!has_table()) {
            const ByteCount first = std::exchange(handle_.offset, tables_.next());
            handle_.kind = transport::HandleKind::table;
            for (std::uint32_t row = 0; row < handle_.count; ++row) {
                write_row(row, {first + ByteCount{row} * handle_.stride, handle_.length, 0});
            }
        }
        write_row(handle_.count, {offset, length, static_cast<std::uint32_t>(arrival - handle_.arrival)});
        return true;
    }

    void write_row(std::uint32_t row, const transport::FrameEntry& entry) {
        store(pool_.data() + handle_.offset + row * sizeof entry, entry);
        tables_.take(sizeof entry);
        last_row_ = entry;
    }

    ByteSpan pool_;
    transport::FifoSpace& tables_;
    ByteCount most_bytes_;
    WallTime most_delay_;
    transport::Handle handle_;
    transport::FrameEntry last_row_{};
};

}  // namespace weir::runtime
