#include "devices/readout/journal.h"

#include <gtest/gtest.h>

#include "core/shared_memory.h"
#include "devices/loop/launch.h"

namespace weir {
namespace {

TEST(Journal, ASourceReadsAsItWasCommittedWhileItsMarksComeAndGo) {
    const SharedMemory memory = SharedMemory::create("kept", kept_memory_size);
    Journal journal(memory.bytes(), 1);
    std::uint64_t frames = 0;
    for (const bool marked : {false, true, true, false, false, true, false}) {
        SourceState state{.counts = {.frames = ++frames}, .period_before = frames};
        if (marked) {
            state.awaited = 1;
            state.missing.at(frames) = 1;
        }
        journal.stage_source(0, state);
        journal.commit({.sources = 1}, Tally(1));
        journal.stage_source(0, {});
        journal.roll_back();
        const SourceState read = journal.read().sources.at(0);
        EXPECT_EQ(bytes_text(bytes_of(read)), bytes_text(bytes_of(state))) << frames;
    }
}

}  // namespace
}  // namespace weir
