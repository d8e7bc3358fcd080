#pragma once

#include "core/counters.h"

namespace weir {

inline constexpr std::size_t max_sub_channels = 256;

/// The traffic of one sub-channel. Only success counts, a multipart message counts once, and bytes are
/// payload.
struct alignas(cache_line) ChannelCounters {
    Counter messages_tx;
    Counter bytes_tx;
    Counter messages_rx;
    Counter bytes_rx;
    Counter peers;
    Counter queue_depth;
    /// Nanoseconds in which a send waited.
    Counter blocked;

    // Messages that were dropped, by reason.

    /// A queue that drops was full: this socket's own, or a subscriber's.
    Counter queue_full;
    /// Its peer died before releasing it, there was none of that name, or `linger` ran out.
    Counter peer_gone;
    Counter malformed;
    Counter oversized;
    /// The device had published it itself.
    Counter own;
    /// It was sent or received, but the `record` file could not take it.
    Counter unrecorded;

    /// Messages of a publisher to which nobody had subscribed. That is a drop only if they carry frames.
    Counter unwanted;

    /// Peers that were turned away.
    Counter refused;

    /// The addresses in use, joined by commas, with the ports that were picked.
    SharedText address;
};

/// A device's sub-channels, in the order of its configuration. It lies in the counter page.
struct ChannelTable {
    /// A ChannelState.
    Counter state;
    std::array<ChannelCounters, max_sub_channels> sockets;
};

/// The life of a device's channels.
enum class ChannelState : std::uint8_t { initialise, bind, connect, ready, run, stop, reset, error };

constexpr std::string_view to_text(ChannelState state) {
    constexpr std::array<std::string_view, 8> names{"initialise", "bind", "connect", "ready",
                                                    "run",        "stop", "reset",   "error"};
    return names.at(static_cast<std::size_t>(state));
}

}  // namespace weir
