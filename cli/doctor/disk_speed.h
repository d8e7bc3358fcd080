#pragma once

#include <string>

#include "core/bytes.h"

namespace weir::doctor {

/// The bytes a second that `directory` takes, written as a recorder writes and then synced. It writes for
/// half a second or up to `most` bytes, to a file without a name, so that nothing stays behind. Throws Error.
double measure_write_speed(const std::string& directory, ByteCount most);

}  // namespace weir::doctor
