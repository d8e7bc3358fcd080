#pragma once

#include <vector>

#include "transport/link/batch.h"

namespace weir {

/// A stage's decision on one batch. Frames that it does not keep count as `filtered`.
class Verdict {
public:
    struct Run {
        std::uint32_t index;
        std::uint32_t count;
    };

    /// New bytes for one frame, at `offset` in content().
    struct Replacement {
        std::uint32_t index;
        std::size_t offset;
        std::size_t size;
    };

    /// A whole batch as the first `size` bytes of content().
    struct Packing {
        std::size_t size = 0;
        std::uint32_t longest = 0;
        std::uint32_t codec = 0;
    };

    Verdict() { kept_.reserve(max_handle_frames); }

    /// Keeps `count` frames from `index` on. Calls go in rising order.
    void keep(std::uint32_t index, std::uint32_t count = 1) {
        if (!kept_.empty() && kept_.back().index + kept_.back().count == index) {
            kept_.back().count += count;
        } else if (count != 0) {
            kept_.push_back({index, count});
        }
    }

    /// For Product::Kind::rewritten: keeps a frame with other bytes, which the stage writes into the result
    /// before its next call.
    ByteSpan replace(std::uint32_t index, std::size_t size) {
        keep(index);
        replaced_.push_back({index, used_, size});
        used_ += size;
        return room(used_).subspan(used_ - size);
    }

    /// For Product::Kind::packed: memory of that size to pack into.
    ByteSpan room(std::size_t size) {
        if (content_.size() < size) {
            content_.resize(size + size / 2);
        }
        return ByteSpan(content_).first(size);
    }

    /// Keeps all `frames` of the batch as one packed handle. Without this call, kept frames go on as they
    /// are.
    void pack(std::uint32_t frames, const Packing& packing) {
        keep(0, frames);
        packing_ = packing;
    }

    /// Counts frames as `corrupt`, whether they are kept or not.
    void mark_corrupt(std::uint32_t count = 1) { corrupt_ += count; }

    std::span<const Run> kept() const { return kept_; }
    std::span<const Replacement> replaced() const { return replaced_; }
    const Packing& packing() const { return packing_; }
    ByteView content() const { return content_; }
    std::uint32_t corrupt() const { return corrupt_; }

    void clear() {
        kept_.clear();
        replaced_.clear();
        packing_ = {};
        used_ = 0;
        corrupt_ = 0;
    }

private:
    std::vector<Run> kept_;
    std::vector<Replacement> replaced_;
    std::vector<std::byte> content_;
    std::size_t used_ = 0;
    Packing packing_;
    std::uint32_t corrupt_ = 0;
};

}  // namespace weir
