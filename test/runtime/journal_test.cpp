#include "runtime/output/publisher.h"

#include <gtest/gtest.h>

#include "core/shared_memory.h"
#include "runtime/process_context.h"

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
        journal.stage_source(0, state);
        journal.commit({.sources = 1}, Tally(1));
        journal.stage_source(0, {});
        journal.roll_back();
        EXPECT_EQ(journal.read().sources.at(0).frames, frames);
        const Holes holes = journal.read_states(1).at(0).counter.holes;
        for (std::uint64_t position = 0; position < 8; ++position) {
            EXPECT_EQ(holes.has(position), has_hole && position == frames) << frames;
        }
    }
}

}  // namespace
}  // namespace weir
