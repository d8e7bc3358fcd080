#pragma once

#include "format/guess/sample.h"

namespace weir::format::guess {

/// A length of field * unit + add bytes. Without a field it is fixed.
struct GuessedLength {
    std::optional<Bits> field;
    Offset unit = 1;
    Offset add = 0;

    Offset of(const std::byte* frame) const {
        return add + (field ? static_cast<Offset>(field->read(frame)) * unit : 0);
    }
};

/// Finds the field, between the offsets `from` and `to`, that gives the sizes of the most frames. Many of the
/// frames may be false, but the true ones must differ in size.
std::optional<GuessedLength> find_length_field(Frames frames, Offset from, Offset to);

}  // namespace weir::format::guess
