#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/endpoint.h"
#include "format/format.h"
#include "recording/row_reader.h"

namespace weir::cli {

/// A frame for `weir tap` to show.
struct TappedFrame {
    ByteView bytes;
    WallTime arrival = 0;
    /// Its format is `raw` if it has none, and for a malformed datagram.
    format::Format format;
    /// A datagram that is no frames of the user's format.
    bool malformed = false;
    /// Tells apart the readouts or the senders that frames come from.
    std::uint64_t origin = 0;
    std::uint64_t number = 0;
    /// Gives its rows. It is null if the format has no tables, and valid until the feed's next frame.
    recording::RowReader* reader = nullptr;
    /// From a tap or a recording.
    std::string node;
    std::string device;
    std::string stream;
    /// From a socket.
    std::optional<SocketAddress> sender;
    /// From a capture or a raw file. Only a capture has the sender's address.
    std::string path;
    IpAddress address;
};

/// Where `weir tap` gets live frames. No call waits.
class LiveFeed {
public:
    virtual ~LiveFeed() = default;

    /// The next frame, valid until the next call, or nullptr if none is there.
    virtual const TappedFrame* next() = 0;
    /// Becomes readable when there may be more, once next() has found none.
    virtual int fd() const = 0;
    /// What to check when nothing comes.
    virtual std::string_view advice() const = 0;
    /// Lines for the end, on all that came.
    virtual std::vector<std::string> totals() const = 0;
};

/// `address` is udp://host:port, to listen there, or a tap's. `format` takes the place of a tap's own. Throws
/// Error.
std::unique_ptr<LiveFeed> open_live_feed(const Value& address, const std::optional<format::Format>& format);

/// Null if the format has no tables, or, with a warning, if its layout cannot be compiled.
std::unique_ptr<recording::RowReader> open_row_reader(const format::Format& format);

}  // namespace weir::cli
