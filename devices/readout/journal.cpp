#include "devices/readout/journal.h"

#include <algorithm>

namespace weir {
namespace {

constexpr ByteCount checkpoint_size = 256 * kib;
static_assert(2 * (sizeof(ReadoutRecord) + max_edges * sizeof(FateCounts) + cache_line) < checkpoint_size);

static_assert(offsetof(SourceState, missing) + sizeof(SourceState::missing) == sizeof(SourceState));

constexpr std::size_t source_copies = 2 * (max_sources + 1);

}  // namespace

Journal::Journal(ByteSpan memory, std::size_t edges)
    : checkpoint_(memory.first(checkpoint_size)),
      handles_(reinterpret_cast<Handle*>(memory.data() + checkpoint_size)),
      sources_(reinterpret_cast<SourceCopy*>(handles_ + window)),
      edges_(edges) {}

Journal::Snapshot Journal::read() const {
    Snapshot snapshot{.tally = Tally(edges_)};
    std::vector<std::byte> bytes;
    checkpoint_.read(bytes);
    if (bytes.size() == sizeof(ReadoutRecord) + edges_ * sizeof(FateCounts)) {
        snapshot.record = load<ReadoutRecord>(bytes.data());
        std::memcpy(snapshot.tally.data(), bytes.data() + sizeof(ReadoutRecord), edges_ * sizeof(FateCounts));
    }
    for (std::size_t index = 0; index < std::min(snapshot.record.sources, max_sources + 1); ++index) {
        snapshot.sources.push_back(read_source(index));
    }
    return snapshot;
}

SourceState Journal::read_source(std::size_t index) const {
    const SourceCopy* copies = sources_ + 2 * index;
    for (;;) {
        const std::uint64_t made = checkpoint_.commits();
        const std::uint64_t first = copies[0].commit.load(std::memory_order_acquire);
        const std::uint64_t second = copies[1].commit.load(std::memory_order_acquire);
        const bool use_second = first > made || (second <= made && second > first);
        SourceState state = copies[use_second ? 1 : 0].state;
        std::atomic_thread_fence(std::memory_order_acquire);
        // The writer touches the copy that counts only after it has committed the other.
        if (made == checkpoint_.commits()) {
            if (state.awaited == 0) {
                state.missing = {};
            }
            return state;
        }
    }
}

void Journal::roll_back() {
    for (SourceCopy& copy : std::span(sources_, source_copies)) {
        if (copy.commit > checkpoint_.commits()) {
            copy.commit = 0;
        }
    }
}

void Journal::stage_source(std::size_t index, const SourceState& state) {
    SourceCopy* copies = sources_ + 2 * index;
    SourceCopy& spare = copies[copies[1].commit < copies[0].commit ? 1 : 0];
    spare.commit.store(checkpoint_.commits() + 1, std::memory_order_relaxed);
    std::atomic_thread_fence(std::memory_order_release);
    // The marks are two fifths of a state, and are seldom set. read_source() knows when they were left out.
    std::memcpy(static_cast<void*>(&spare.state), &state, offsetof(SourceState, missing));
    if (state.awaited != 0) {
        spare.state.missing = state.missing;
    }
}

void Journal::commit(const ReadoutRecord& record, const Tally& tally) {
    std::byte* spare = checkpoint_.spare().data();
    store(spare, record);
    std::memcpy(spare + sizeof record, tally.data(), edges_ * sizeof(FateCounts));
    checkpoint_.commit(sizeof record + edges_ * sizeof(FateCounts));
}

}  // namespace weir
