#pragma once

#include <string>

#include "core/bytes.h"
#include "core/clock.h"

namespace weir {

/// For people: "1.5 GiB".
std::string size_text(ByteCount size);
/// For people: "250 ms", "3 min 20 s".
std::string duration_text(Duration time);
/// For people: "1,234,567".
std::string count_text(std::uint64_t count);

}  // namespace weir
