#pragma once

#include <deque>
#include <map>
#include <tuple>

#include "runtime/collector.h"

namespace weir {

/// The streams that a device has seen, in memory that outlives its process. It only grows, so a commit need
/// hold no more than its size.
class StreamTable {
public:
    static constexpr std::size_t max_streams = 4095;
    static constexpr ByteCount memory_size = 32 * mib;

    /// Goes on from the first `size` streams in `memory`.
    StreamTable(ByteSpan memory, std::size_t size);

    const std::deque<KeptStream>& all() const { return streams_; }
    /// The stream's place in all(), where it is added if it is new. Throws when there is no room, or its
    /// format cannot be read.
    std::uint16_t place_of(const StreamInfo& info, std::uint64_t branch, bool side);

private:
    void add(KeptStream stream);

    ByteSpan free_;
    std::deque<KeptStream> streams_;
    std::map<std::tuple<std::uint64_t, std::uint64_t, bool>, std::uint16_t> places_;
};

/// A stream's id, names, format and branch, as they are kept and as they cross the network.
void pack_stream(Packer& out, const StreamInfo& info, std::uint64_t branch);
std::pair<StreamInfo, std::uint64_t> unpack_stream(Unpacker& in);

}  // namespace weir
