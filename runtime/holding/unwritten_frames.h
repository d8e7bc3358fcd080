#pragma once

#include <map>

#include "core/containers.h"
#include "runtime/holding/frame_store.h"
#include "runtime/output/publisher.h"
#include "runtime/write_marks.h"

namespace weir::runtime {

/// Keeps the write marks of a stage that holds frames. An input batch is written after three steps: the stage
/// has let all its frames go, all that the stage had sent by then has completed, and the holders behind the
/// stage have written that.
///
/// It does nothing unless a downlink feeds the stage.
class UnwrittenFrames {
public:
    /// Goes on from the marks that a predecessor left. All that it is given outlives it.
    UnwrittenFrames(WriteMarks& marks, const FrameStore& store, const Publisher& publisher,
                    const Topology& topology);

    /// A batch of `stream` has been put into the store, from `position` on. Call it before the batch
    /// completes.
    void add(const transport::StreamInfo& stream, std::uint64_t position);

    /// Moves the marks on. Call it only when all that the stage has done is committed.
    void update(Instant time);
    /// When update() is due if nothing else happens.
    Instant deadline() const { return deadline_; }

    /// Call it before the stage ends, when all that it sent has completed. A reader of its marks then looks
    /// at those of the holders behind it.
    void finish();

private:
    struct Entry {
        Instant taken;
        /// The part of the store that may still have kept frames of the batch.
        std::uint64_t position = 0;
        std::uint64_t end = 0;
        /// From the first step on: what the stage made of it lies below this serial.
        std::uint64_t serial = 0;
        /// From the second step on: when that had completed.
        Instant completed{};
    };

    /// The batches of one group, oldest first, and how many have passed the first and the second step.
    struct Entries {
        Queue<Entry> queue;
        std::size_t released = 0;
        std::size_t completed = 0;
    };

    void advance(Entries& entries) const;

    WriteMarks& marks_;
    const FrameStore& store_;
    const Publisher& publisher_;
    const Topology& topology_;
    std::map<WriteMarks::Group, Entries> groups_;
    std::uint64_t abandoned_ = 0;
    Instant next_update_{};
    Instant deadline_ = never;
};

}  // namespace weir::runtime
