// Typed messages on the wire: the CBOR array [type, {fields}].

#pragma once

#include <weir/device_abi.h>

#include <deque>
#include <string>

#include "transport/channel/message.h"

namespace weir::devices {

inline constexpr ByteCount longest_typed_message = mib;
/// The map of the fields is the first level.
inline constexpr std::size_t deepest_typed_message = 32;
inline constexpr std::size_t most_typed_values = 65536;

/// A typed message that has been read.
struct TypedValues {
    /// See weir_value.
    std::vector<weir_value> values;
    /// What they point to.
    std::deque<std::string> texts;
};

/// Both throw Error with the cause for what is no typed message, or is beyond a limit.
transport::Part encode_typed(std::span<const weir_value> values);
void decode_typed(ByteView bytes, TypedValues& result);

}  // namespace weir::devices
