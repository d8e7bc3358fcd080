#include "runtime/held_keys.h"

#include <algorithm>

#include "core/checkpoint.h"
#include "format/unframed.h"

namespace weir::runtime {
namespace {

/// No unframed note is overtaken by this many, as that is 16 times what a sender can have open.
constexpr std::uint64_t most_notes_late = 1U << 18U;

/// A word with its `count` lowest bits set; 1 to 64.
std::uint64_t low_bits(std::uint64_t count) {
    return UINT64_MAX >> (64 - count);
}

void append_run(std::vector<Verdict::Run>& runs, std::uint64_t index, std::uint64_t count) {
    if (!runs.empty() && runs.back().index + runs.back().count == index) {
        runs.back().count += static_cast<std::uint32_t>(count);
    } else {
        runs.push_back({static_cast<std::uint32_t>(index), static_cast<std::uint32_t>(count)});
    }
}

/// Appends a run for each stretch of ones in `bits`, whose lowest stands for the frame at `index`.
void append_runs(std::vector<Verdict::Run>& runs, std::uint64_t index, std::uint64_t bits) {
    while (bits != 0) {
        const int start = std::countr_zero(bits);
        const int count = std::countr_one(bits >> start);
        append_run(runs, index + start, count);
        bits &= ~(low_bits(count) << start);
    }
}

}  // namespace

HeldKeys::Block& HeldKeys::Lane::block_of(std::uint64_t key) {
    const std::uint64_t first = key - key % block_keys;
    if (!blocks.empty() && blocks.back().first == first) {
        return blocks.back();
    }
    const auto place = std::partition_point(blocks.begin(), blocks.end(),
                                            [first](const Block& block) { return block.first < first; });
    return place != blocks.end() && place->first == first ? *place : *blocks.insert(place, Block{first, {}});
}

void HeldKeys::Lane::raise_floor(std::uint64_t to) {
    floor = std::max(floor, to);
    const auto needed = [this](const Block& block) { return block.first + block_keys > floor; };
    blocks.erase(blocks.begin(), std::find_if(blocks.begin(), blocks.end(), needed));
}

HeldKeys::Lane& HeldKeys::lane_of(const Range& keys) {
    for (Lane& lane : lanes_) {
        if (lane.stream == keys.stream && lane.branch == keys.branch) {
            return lane;
        }
    }
    return lanes_.emplace_back(Lane{keys.stream, keys.branch, 0, {}});
}

HeldKeys::Range HeldKeys::range_of(const transport::Batch& batch) {
    if (batch.is_unframed()) {
        // The key is the same on every branch, so a note that comes by two branches is stored once.
        const std::uint64_t index = format::unframed_index(batch.note());
        return {batch.stream().id, uncounted, index - std::min(index, most_notes_late), index, 1};
    }
    return {batch.stream().id, batch.branch(), batch.floor(), batch.first(), batch.size()};
}

void HeldKeys::add(const transport::Batch& batch, std::vector<Verdict::Run>& fresh) {
    add(range_of(batch), fresh);
}

void HeldKeys::add(const Range& keys, std::vector<Verdict::Run>& fresh) {
    fresh.clear();
    Lane& lane = lane_of(keys);
    lane.raise_floor(keys.floor);
    const std::uint64_t end = keys.first + keys.count;
    std::uint64_t key = std::max(keys.first, lane.floor);
    if (key >= end) {
        return;
    }
    const bool joins_floor = key == lane.floor;
    if (joins_floor && lane.blocks.empty()) {
        append_run(fresh, key - keys.first, end - key);
        key = end;
    }
    while (key < end) {
        const std::uint64_t shift = key % 64;
        const std::uint64_t count = std::min(end - key, 64 - shift);
        std::uint64_t& word = lane.block_of(key).bits[key % block_keys / 64];
        const std::uint64_t unseen = ~(word >> shift) & low_bits(count);
        word |= unseen << shift;
        append_runs(fresh, key - keys.first, unseen);
        key += count;
    }
    if (joins_floor) {
        lane.raise_floor(end);
    }
    for (const Verdict::Run& run : fresh) {
        count_ += keys.branch == uncounted ? 0 : run.count;
    }
}

std::size_t HeldKeys::save(ByteSpan out) const {
    Packer packer(out);
    packer.put(count_);
    for (const Lane& lane : lanes_) {
        packer.put(std::array{lane.stream, lane.branch, lane.floor});
        packer.put_list(lane.blocks);
    }
    return packer.size();
}

void HeldKeys::restore(ByteView saved) {
    Unpacker unpacker(saved);
    lanes_.clear();
    count_ = saved.empty() ? 0 : unpacker.get<std::uint64_t>();
    while (!unpacker.rest().empty()) {
        const auto [stream, branch, floor] = unpacker.get<std::array<std::uint64_t, 3>>();
        lanes_.push_back({stream, branch, floor, unpacker.get_list<Block>()});
    }
}

}  // namespace weir::runtime
