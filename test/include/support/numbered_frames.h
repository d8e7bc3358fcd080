#pragma once

#include <gtest/gtest.h>

#include <numeric>
#include <vector>

#include "core/checksums.h"
#include "recording/reader.h"

namespace weir::test {

using namespace transport;
using namespace format;
using namespace recording;

using Numbers = std::vector<std::uint64_t>;

inline Numbers numbers_from(std::uint64_t first, std::uint64_t count) {
    Numbers numbers(count);
    std::iota(numbers.begin(), numbers.end(), first);
    return numbers;
}

/// A stream whose frames follow from their numbers, so that whatever is read back can be checked.
class NumberedFrames {
public:
    /// With `length` 0, lengths and arrival times differ from frame to frame.
    explicit NumberedFrames(std::uint32_t length, std::uint64_t id = 7, const std::string& device = "board")
        : info_{id, "lab", device, R"("raw")"},
          length_(length),
          pool_(noise_size + rows * sizeof(FrameEntry)) {
        for (std::size_t at = 0; at < noise_size; at += 8) {
            // It repeats, so that a batch may run on past the end of a cycle.
            store(&pool_[at], mix(id, at % cycle));
        }
        for (std::size_t row = 0; row < rows; ++row) {
            store(&pool_[noise_size + row * sizeof(FrameEntry)], entry(row));
        }
    }

    /// `count` frames of one length must not pass 1 MiB.
    Batch batch(std::uint64_t first, std::uint32_t count, std::uint64_t floor = 0,
                std::uint64_t branch = 0) const {
        Handle handle{.first = first, .floor = floor, .arrival = epoch, .count = count};
        if (length_ != 0) {
            handle.offset = entry(first).offset;
            handle.length = handle.stride = length_;
            handle.bytes = count * length_;
        } else {
            handle.offset = noise_size + first % period * sizeof(FrameEntry);
            handle.kind = HandleKind::table;
        }
        return {info_, branch, pool_, handle};
    }

    /// Valid until the next call.
    Batch note(std::uint64_t serial, const StreamTotals& totals, std::span<const Gap> gaps = {}) {
        note_.resize(note_size(gaps.size(), 0));
        encode_note(note_, totals, gaps, {});
        const auto size = static_cast<std::uint32_t>(note_.size());
        return {info_, 0, note_, {.first = serial, .bytes = size, .kind = HandleKind::note}};
    }

    /// The numbers of this stream's frames in `recording`, each checked against what it should hold.
    Numbers read(const Recording& recording, std::uint64_t from = 0, std::size_t most = 1000) const {
        Numbers numbers;
        for (std::size_t i = 0; i < recording.streams().size(); ++i) {
            if (recording.streams()[i].info.id != info_.id) {
                continue;
            }
            FrameCursor cursor = recording.frames(i, from);
            for (auto frames = cursor.next(most); !frames.empty(); frames = cursor.next(most)) {
                for (const RecordedFrame& frame : frames) {
                    const FrameEntry row = entry(frame.number);
                    if (frame.bytes.size() != row.length || frame.arrival != epoch + row.delay ||
                        std::memcmp(frame.bytes.data(), &pool_[row.offset], row.length) != 0) {
                        ADD_FAILURE() << "frame " << frame.number << " is wrong";
                        return numbers;
                    }
                    numbers.push_back(frame.number);
                }
            }
        }
        return numbers;
    }

private:
    static constexpr WallTime epoch = 1'700'000'000'000'000'000;
    static constexpr std::size_t period = 1021;
    static constexpr std::size_t rows = period + max_handle_frames;
    static constexpr std::size_t cycle = 65521 * 8;
    static constexpr std::size_t noise_size = cycle + mib;

    FrameEntry entry(std::uint64_t number) const {
        if (length_ != 0) {
            return {number * length_ % cycle, length_, 0};
        }
        const std::uint64_t random = mix(1, number % period);
        return {random % cycle, static_cast<std::uint32_t>(random % 200),
                static_cast<std::uint32_t>(random >> 50U)};
    }

    StreamInfo info_;
    std::uint32_t length_;
    std::vector<std::byte> pool_;
    std::vector<std::byte> note_;
};

}  // namespace weir::test
