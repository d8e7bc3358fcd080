#include "runtime/holding/unwritten_frames.h"

#include <algorithm>

#include "core/outcome.h"

namespace weir::runtime {
namespace {

/// A busy stage updates its marks no more often than this.
constexpr Duration update_interval = 1ms;

}  // namespace

UnwrittenFrames::UnwrittenFrames(WriteMarks& marks, const FrameStore& store, const Publisher& publisher,
                                 const Topology& topology)
    : marks_(marks), store_(store), publisher_(publisher), topology_(topology) {
    // The predecessor's batches are unknown, so each group waits for all that is in the store.
    for (WriteMarks::Group group = 0; group < WriteMarks::groups; ++group) {
        if (const Instant since = marks_.unwritten_since(group); since != never) {
            groups_[group].queue.push_back({since, store_.bounds().tail, store_.bounds().head});
        }
    }
}

void UnwrittenFrames::add(const transport::StreamInfo& stream, std::uint64_t position) {
    if (!marks_.are_read()) {
        return;
    }
    const Instant time = now();
    const WriteMarks::Group group = WriteMarks::group_of(stream.node);
    groups_[group].queue.push_back({time, position, store_.bounds().head});
    for (const WriteMarks::Group each : {group, WriteMarks::all_groups}) {
        marks_.show_unwritten_since(each, std::min(time, marks_.unwritten_since(each)));
    }
}

void UnwrittenFrames::advance(Entries& entries) const {
    Queue<Entry>& queue = entries.queue;
    const ReadoutRecord& record = publisher_.committed();
    for (; entries.released < queue.size(); ++entries.released) {
        Entry& entry = queue[entries.released];
        entry.position = store_.first_kept(entry.position, entry.end);
        if (entry.position < entry.end) {
            break;
        }
        entry.serial = record.newest;
    }
    const Instant time = now();
    while (entries.completed < entries.released && queue[entries.completed].serial <= record.oldest) {
        queue[entries.completed++].completed = time;
    }
    const Instant written_before = marks_.written_before(WriteMarks::all_groups);
    for (; entries.completed != 0 && queue.front().completed < written_before; queue.pop_front()) {
        --entries.completed;
        --entries.released;
    }
}

void UnwrittenFrames::update(Instant time) {
    if (groups_.empty()) {
        return;
    }
    if (time < next_update_) {
        deadline_ = next_update_;
        return;
    }
    next_update_ = time + update_interval;
    deadline_ = never;
    const std::uint64_t abandoned = count_abandoned(topology_, publisher_.tally());
    if (abandoned != std::exchange(abandoned_, abandoned)) {
        marks_.show_loss(now());
    }
    Instant earliest = never;
    for (auto& [group, entries] : groups_) {
        advance(entries);
        const Instant since = entries.queue.empty() ? never : entries.queue.front().taken;
        marks_.show_unwritten_since(group, since);
        earliest = std::min(earliest, since);
        // Nothing wakes the stage when a holder behind it moves its marks.
        if (entries.completed != 0) {
            deadline_ = time + WriteMarks::poll_interval;
        }
    }
    marks_.show_unwritten_since(WriteMarks::all_groups, earliest);
}

void UnwrittenFrames::finish() {
    next_update_ = {};
    update(now());
    marks_.show_finished();
}

}  // namespace weir::runtime
