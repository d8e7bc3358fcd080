#pragma once

#include "core/options/value.h"
#include "drivers/chardev/device_node.h"

namespace weir::drivers::chardev {

/// Says how much to ask of a blocking node, and where the bytes of its answer lie.
///
/// XDMA gives each page of the buffer a descriptor. The end of a packet closes one early, and read() returns
/// only the sum of their lengths. So the bytes can be found in just three cases: the read was of one page; it
/// came back full; or it began with a packet, and all packets have a known size.
class ReadPlan {
public:
    /// `count` runs of `size` bytes, `stride` apart.
    struct Runs {
        std::size_t count = 0;
        std::size_t size = 0;
        std::size_t stride = 0;
    };

    /// `options` is the driver's map.
    ReadPlan(NodeKind kind, const Value& options);

    /// No request() is longer, for a node of any kind.
    static std::size_t longest_request(const Value& options);

    std::size_t request() const { return careful_ ? page_size : request_; }
    std::size_t alignment() const { return xdma_ ? page_size : 1; }

    /// Where the `size` bytes lie that the last request gave. With no runs that is unknown, and all later
    /// requests are of one page.
    Runs locate(std::size_t size);

    /// Whether `error` only says that no data came in time. If so, the next read may begin inside a packet.
    bool timed_out(int error);

private:
    bool xdma_;
    /// 0 unless the packets have a stated size that leaves holes.
    std::size_t packet_ = 0;
    std::size_t request_;
    /// Reading page by page, until data flows and a packet has ended.
    bool careful_;
};

}  // namespace weir::drivers::chardev
