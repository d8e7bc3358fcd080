#pragma once

#include "runtime/held_keys.h"
#include "runtime/holding/frame_store.h"

namespace weir::runtime {

/// Joins the branches of each stream that reach one holding stage, so that it gets each frame once.
///
/// A branch may be filtered or lossy, so its floor does not say that a frame came. The merger therefore
/// remembers the numbers that really came, until every branch has passed them. When it cannot know any more,
/// it lets a frame through: a copy does less harm than a loss.
class BranchMerger {
public:
    /// What HeldFrame::stream and HeldFrame::floor are for a frame.
    struct Label {
        std::uint16_t stream = 0;
        std::uint64_t floor = 0;
    };

    /// Call it for each batch, a note too, before the others. `branch` is the batch's place in `streams`.
    void follow(const std::deque<HeldStream>& streams, std::uint16_t branch, std::uint64_t floor,
                Instant time);

    /// Replaces `fresh` with the runs of `batch` that are in `run` and that no branch has brought before.
    void add(std::uint16_t branch, const transport::Batch& batch, Verdict::Run run,
             std::vector<Verdict::Run>& fresh);

    /// The frames of all branches count as those of the stream's first one.
    Label label(std::uint16_t branch, std::uint64_t number) const {
        const Branch& own = branches_[branch];
        const std::uint64_t floor = branches_[own.first].common_floor;
        // A branch that became known late may be behind the floor, which receivers already rely on.
        return number >= floor ? Label{own.first, floor} : Label{branch, own.floor};
    }

    /// Returns the size written. Throws Error if `out` is too small.
    std::size_t save(ByteSpan out) const;
    void restore(Unpacker& state);

private:
    struct Branch {
        std::uint64_t floor = 0;
        /// The stream's first branch, and the next one after this. The last one names itself.
        std::uint16_t first = 0;
        std::uint16_t next = 0;

        // The rest is used only in a stream's first branch.
        /// No known branch will bring a new frame below this.
        std::uint64_t common_floor = 0;
        /// It is not known which frames came below this.
        std::uint64_t forgotten = 0;
    };

    void add_branch(const std::deque<HeldStream>& streams);

    std::vector<Branch> branches_;
    /// When this process first saw each branch.
    std::vector<Instant> seen_;
    /// The numbers that came, under the stream's first branch.
    HeldKeys came_;
};

}  // namespace weir::runtime
