#include "runtime/holding/branch_merger.h"

#include <algorithm>

namespace weir::runtime {
namespace {

// A stream's first notes show all its branches. Until either bound is reached, one may still be unknown.
constexpr Duration opening_time = 5s;
constexpr std::uint64_t opening_frames = 1U << 20U;
/// A branch that has stopped must not make the set of numbers grow for ever.
constexpr std::uint64_t longest_lag = 1U << 24U;

}  // namespace

void BranchMerger::add_branch(const std::deque<HeldStream>& streams) {
    const auto added = static_cast<std::uint16_t>(branches_.size());
    const auto first = std::ranges::find_if(streams, [&](const HeldStream& other) {
        return other.info.id == streams[added].info.id && other.side == streams[added].side;
    });
    branches_.push_back({.first = static_cast<std::uint16_t>(first - streams.begin()), .next = added});
    std::uint16_t last = branches_.back().first;
    while (branches_[last].next != last) {
        last = branches_[last].next;
    }
    branches_[last].next = added;
}

void BranchMerger::follow(const std::deque<HeldStream>& streams, std::uint16_t branch, std::uint64_t floor,
                          Instant time) {
    while (branches_.size() < streams.size()) {
        add_branch(streams);
    }
    seen_.resize(branches_.size(), time);
    branches_[branch].floor = std::max(branches_[branch].floor, floor);

    const std::uint16_t first = branches_[branch].first;
    Branch& stream = branches_[first];
    std::uint64_t lowest = stream.floor;
    for (const Branch* other = &stream; other != &branches_[other->next];) {
        other = &branches_[other->next];
        lowest = std::min(lowest, other->floor);
    }
    stream.common_floor = std::max(stream.common_floor, lowest);
    if (lowest >= opening_frames || time - seen_[first] >= opening_time) {
        stream.forgotten = std::max(stream.forgotten, lowest);
    }
}

void BranchMerger::add(std::uint16_t branch, const transport::Batch& batch, Verdict::Run run,
                       std::vector<Verdict::Run>& fresh) {
    const std::uint16_t first = branches_[branch].first;
    const std::uint64_t number = batch.first() + run.index;
    std::uint64_t& forgotten = branches_[first].forgotten;
    forgotten = std::max(forgotten, number - std::min(number, longest_lag));

    came_.add({.stream = first, .branch = 0, .floor = forgotten, .first = number, .count = run.count}, fresh);
    if (number < forgotten) {
        const auto unknown =
            static_cast<std::uint32_t>(std::min<std::uint64_t>(forgotten - number, run.count));
        fresh.insert(fresh.begin(), {0, unknown});
    }
    for (Verdict::Run& part : fresh) {
        part.index += run.index;
    }
}

std::size_t BranchMerger::save(ByteSpan out) const {
    Packer state(out);
    state.put_list(branches_);
    // The size of the keys stands before them, and is known only after them.
    std::byte* const size = state.rest().data();
    state.put(std::uint64_t{0});
    const std::size_t written = came_.save(state.rest());
    store(size, std::uint64_t{written});
    return state.size() + written;
}

void BranchMerger::restore(Unpacker& state) {
    branches_ = state.get_list<Branch>();
    came_.restore(state.get_list<std::byte>());
}

}  // namespace weir::runtime
