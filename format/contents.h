#pragma once

#include "format/section.h"

namespace weir::format {

/// The type of an array's elements.
struct Dtype {
    /// As numpy writes it: "<u2", "|u1".
    std::string text;
    std::size_t size = 1;
};

/// Reads "uint16", "u2" or ">u2". The first two are in `order`. Throws UsageError.
Dtype read_dtype(const Value& given, ByteOrder order);

/// The bytes in an array of that shape. Throws UsageError unless they are between 1 and 1 GiB.
ByteCount array_size(const Value& shape, const Dtype& dtype);

/// Checks the keys `image` and `slice`, which say what a stage has put inside a frame, and adds them to the
/// description's canonical form.
void read_contents(Section& description, ByteOrder order, ByteCount longest);

}  // namespace weir::format
