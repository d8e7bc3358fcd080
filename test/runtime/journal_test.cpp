#include "runtime/output/publisher.h"

#include <gtest/gtest.h>

#include <random>

#include "core/shared_memory.h"
#include "runtime/process_context.h"
#include "support/counted_board.h"

namespace weir {
namespace {

using namespace format;
using namespace runtime;

TEST(Journal, ASourceReadsAsItWasCommittedWhileItsHolesComeAndGo) {
    const SharedMemory memory = SharedMemory::create("kept", kept_memory_size);
    Journal journal(memory.bytes(), 1);
    std::uint64_t frames = 0;
    for (const bool has_hole : {false, true, true, false, false, true, false}) {
        SourceState state{.counts = {.frames = ++frames}};
        state.counter.holes.add(frames, has_hole ? 1 : 0);
        journal.stage_source(0, SourceProgress(state), &state);
        journal.commit({.sources = 1}, Tally(1));
        const SourceState uncommitted{};
        journal.stage_source(0, SourceProgress(uncommitted), &uncommitted);
        journal.roll_back();
        EXPECT_EQ(journal.read().sources.at(0).frames, frames);
        const Holes holes = journal.read_states(1).at(0).counter.holes;
        for (std::uint64_t position = 0; position < 8; ++position) {
            EXPECT_EQ(holes.has(position), has_hole && position == frames) << frames;
        }
    }
}

/// Among a hundred sources, frames are lost, repeated and late. One tracker counts them singly. The other
/// takes batches, and often dies with a batch that is staged but not committed.
TEST(Journal, ManySourcesCountTheSameInBatchesAndAcrossDeaths) {
    constexpr std::size_t batch = 250;
    std::minstd_rand random(1);
    std::vector<TestFrame> frames;
    for (std::uint32_t index = 0; frames.size() < 80 * batch; ++index) {
        const TestFrame frame{.counter = index / 100, .a = index % 100, .time = index / 100 * 1000};
        const auto fate = random() % 200;
        if (fate != 0) {
            frames.push_back(frame);
        }
        if (fate == 1 && index > 1000) {
            frames.push_back(frames[frames.size() - 700]);
        } else if (fate == 2 && index > 1000) {
            std::swap(frames.back(), frames[frames.size() - 300]);
        }
    }
    std::vector<FrameSpan> spans;
    for (std::uint32_t index = 0; index < batch; ++index) {
        spans.push_back({index * 64, 64});
    }

    const Format format =
        CountedBoard(bits16, fmt::format("source: {{a: {{offset: 16, size: 1}}}}, {}", microseconds)).format;
    const SharedMemory memory = SharedMemory::create("kept", kept_memory_size);
    Journal journal(memory.bytes(), 1);
    SourceTracker singly(format);
    SourceTracker tracker(format, journal.prints());
    for (std::size_t first = 0; first + batch <= frames.size();) {
        tracker.count(std::as_bytes(std::span(frames).subspan(first)), spans, first, first);
        tracker.update();
        for (const std::uint32_t source : tracker.changed()) {
            journal.stage_source(source, tracker.progress()[source], tracker.changed_state(source));
        }
        tracker.forget_changes();
        if (random() % 4 == 0) {
            journal.roll_back();
            tracker = SourceTracker(format, journal.prints());
            tracker.restore(journal.read_states(journal.read().record.sources));
            continue;
        }
        journal.commit({.sources = tracker.progress().size()}, Tally(1));
        for (std::size_t index = first; index < first + batch; ++index) {
            singly.count(bytes_of(frames[index]), index, first);
        }
        singly.update();
        first += batch;

        const std::vector<SourceCounts> committed = journal.read().sources;
        const std::span<const SourceState> expected = singly.sources();
        ASSERT_EQ(committed.size(), expected.size());
        for (std::size_t source = 0; source < expected.size(); ++source) {
            ASSERT_EQ(std::memcmp(&committed[source], &expected[source].counts, sizeof(SourceCounts)), 0)
                << "source " << source << " at frame " << first;
        }
    }
}

}  // namespace
}  // namespace weir
