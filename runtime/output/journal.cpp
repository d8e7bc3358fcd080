#include "runtime/output/journal.h"

#include <algorithm>

namespace weir::runtime {
namespace {

constexpr ByteCount checkpoint_size = 256 * kib;
static_assert(2 * (sizeof(ReadoutRecord) + max_edges * sizeof(FateCounts) + cache_line) < checkpoint_size);

constexpr std::size_t source_copies = 2 * (max_sources + 1);

}  // namespace

Journal::Journal(ByteSpan memory, std::size_t edges)
    : checkpoint_(memory.first(checkpoint_size)),
      handles_(reinterpret_cast<transport::Handle*>(memory.data() + checkpoint_size)),
      sources_(reinterpret_cast<SourceCopy*>(handles_ + window)),
      edges_(edges) {
    static_assert(checkpoint_size + window * sizeof(transport::Handle) + source_copies * sizeof(SourceCopy) +
                      format::SourceTracker::all_prints * sizeof(format::FramePrint) <=
                  size);
}

std::span<format::FramePrint> Journal::prints() const {
    return {reinterpret_cast<format::FramePrint*>(sources_ + source_copies),
            format::SourceTracker::all_prints};
}

template <class Part>
auto Journal::read_source(std::size_t index, Part part_of) const {
    const SourceCopy* copies = sources_ + 2 * index;
    for (;;) {
        const std::uint64_t made = checkpoint_.commits();
        const std::uint64_t first = copies[0].commit.load(std::memory_order_acquire);
        const std::uint64_t second = copies[1].commit.load(std::memory_order_acquire);
        const bool use_second = first > made || (second <= made && second > first);
        auto part = part_of(copies[use_second ? 1 : 0].state);
        std::atomic_thread_fence(std::memory_order_acquire);
        // The writer touches the copy that counts only after it has committed the other.
        if (made == checkpoint_.commits()) {
            return part;
        }
    }
}

Journal::Snapshot Journal::read() const {
    Snapshot snapshot{.tally = Tally(edges_)};
    std::vector<std::byte> bytes;
    checkpoint_.read(bytes);
    if (bytes.size() == sizeof(ReadoutRecord) + edges_ * sizeof(FateCounts)) {
        snapshot.record = load<ReadoutRecord>(bytes.data());
        std::memcpy(snapshot.tally.data(), bytes.data() + sizeof(ReadoutRecord), edges_ * sizeof(FateCounts));
    }
    for (std::size_t index = 0; index < std::min(snapshot.record.sources, max_sources + 1); ++index) {
        const SourceCounts counts =
            read_source(index, [](const format::SourceState& state) { return state.counts; });
        if ((counts.flags & SourceCounts::is_on_trial) == 0) {
            snapshot.sources.push_back(counts);
        }
    }
    return snapshot;
}

std::vector<format::SourceState> Journal::read_states(std::size_t count) const {
    std::vector<format::SourceState> states;
    states.reserve(count);
    for (std::size_t index = 0; index < count; ++index) {
        states.push_back(read_source(index, [](const format::SourceState& state) { return state; }));
    }
    return states;
}

void Journal::roll_back() {
    // Sources are first written in order, and reading the memory past the last would only make it resident.
    std::size_t used = 0;
    while (used < source_copies && (sources_[used].commit != 0 || sources_[used + 1].commit != 0)) {
        used += 2;
    }
    // From the end, so that the same holds if this process dies here.
    for (; used != 0; --used) {
        if (SourceCopy& copy = sources_[used - 1]; copy.commit > checkpoint_.commits()) {
            copy.commit = 0;
        }
    }
}

void Journal::stage_source(std::size_t index, const format::SourceState& state) {
    SourceCopy* copies = sources_ + 2 * index;
    SourceCopy& spare = copies[copies[1].commit < copies[0].commit ? 1 : 0];
    spare.commit.store(checkpoint_.commits() + 1, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_release);
    spare.state = state;
}

void Journal::commit(const ReadoutRecord& record, const Tally& tally) {
    std::byte* spare = checkpoint_.spare().data();
    store(spare, record);
    std::memcpy(spare + sizeof record, tally.data(), edges_ * sizeof(FateCounts));
    checkpoint_.commit(sizeof record + edges_ * sizeof(FateCounts));
}

}  // namespace weir::runtime
