#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/bytes.h"

namespace weir {

inline constexpr std::size_t max_devices = 256;
inline constexpr std::size_t max_edges = 1024;
/// The most `links` entries that one device may send on. The same limit applies to receiving.
inline constexpr std::size_t max_sockets = 64;
inline constexpr std::uint32_t max_queue = 65536;

using DeviceIndex = std::uint16_t;
using EdgeIndex = std::uint16_t;

/// A service handles no frames, only messages on its channels. It has no edges and is not in the ledger.
enum class Role : std::uint8_t { readout, stage, sink, service };
enum class Pattern : std::uint8_t { push, pair, pub };
enum class WhenFull : std::uint8_t { block, drop_newest, drop_oldest, latest };

/// One link from a sending device to a receiving device, with its settings.
struct Edge {
    DeviceIndex from = 0;
    DeviceIndex to = 0;
    /// The sender sends every frame on each of its lanes, along exactly one edge of the lane. The receivers
    /// of a `push` entry share a lane, and each receiver of a `pub` entry has its own. Lanes count from 0.
    std::uint16_t lane = 0;
    /// The socket `out[out_index]` of the sender and `in[in_index]` of the receiver. A device has one socket
    /// for each entry of `links` that names it, in the file's order.
    std::uint16_t out_index = 0;
    std::uint16_t in_index = 0;
    Pattern pattern = Pattern::push;
    WhenFull when_full = WhenFull::block;
    /// The credit, in handles.
    std::uint32_t queue = 1024;
    /// The buffer size for a lossy edge's copies. It holds at least two of the largest handles.
    ByteCount buffer = 16 * mib;

    /// Whether the edge leads to the receiver's second input, such as a trigger's.
    bool side = false;

    bool lossy() const { return when_full != WhenFull::block; }
};

/// The devices of a node and the links between them, which form no cycle.
struct Topology {
    struct Device {
        std::string name;
        Role role = Role::stage;
        /// Whether this is a holding stage. It completes its input like a sink, and is responsible for its
        /// output like a readout.
        bool holds_frames = false;
    };

    std::vector<Device> devices;
    std::vector<Edge> edges;
};

}  // namespace weir
