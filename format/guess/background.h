#pragma once

#include "format/guess/sample.h"

namespace weir::format::guess {

/// What each byte of a sample costs a compressor that knows nothing of frames. It knows how common each value
/// is, and it predicts runs, short words and ramps. A guess is worth the bits that it saves against this.
class Background {
public:
    /// `sample` must outlive this.
    explicit Background(const Sample& sample);

    const Sample& sample() const { return sample_; }
    /// In bits. `at` lies in the sample or its margin.
    unsigned cost(const std::byte* at) const {
        return costs_.data()[at - sample_.data() + Offset{Sample::margin}];
    }

    /// The bits saved by predicting the byte at `offset` of each frame from up to `memory` frames before it.
    /// It is 0 unless at least the share `least` of the predictions hold.
    double saving(Frames frames, Offset offset, std::size_t memory = 8, double least = 0.7) const;

private:
    const Sample& sample_;
    std::vector<std::uint8_t> costs_;
};

/// The byte strings most likely to occur once in each frame: those that recur more often than their cost
/// explains, and those that recur at a steady distance. Each is given by its first occurrence.
std::vector<ByteView> find_anchors(const Background& background);

}  // namespace weir::format::guess
