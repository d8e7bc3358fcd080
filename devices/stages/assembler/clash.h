#pragma once

#include "runtime/collector.h"

namespace weir {

/// Two packets differ, and claim the same place in an image. If they come from two senders that the
/// assembler's `options` do not keep apart, this gives the message that fails the run, with the line to add.
/// Otherwise it gives nothing. `in_turns` says that the order of the packets shows two senders.
std::string describe_clash(const CollectorHost& host, const Value& options, const Kept& kept,
                           const Kept& other, bool in_turns);

}  // namespace weir
