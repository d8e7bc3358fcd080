#pragma once

#include <optional>

#include "transport/channel/message.h"
#include "transport/channel/socket_config.h"

namespace weir::transport {
struct Presence;
}

/// The bytes of `protocol: weir`: see docs/reference/wire-format.md. The readers accept untrusted input.
namespace weir::transport::protocol {

inline constexpr std::uint32_t wire_magic = 0x72696577;  // "weir"
inline constexpr std::uint8_t wire_version = 1;
inline constexpr std::size_t most_proxies = 8;
inline constexpr std::size_t most_endpoints = 8192;
inline constexpr std::size_t longest_name = 1024;
inline constexpr std::size_t longest_advert = 64 * kib;

/// The first three kinds travel over one connection only. The others go from end to end.
enum class WireKind : std::uint8_t { hello = 1, route, gone, beat, data, bye, farewell };

struct WireHeader {
    std::uint32_t magic = wire_magic;
    std::uint8_t version = wire_version;
    WireKind kind = WireKind::hello;
    /// How many proxies have forwarded it.
    std::uint8_t hops = 0;
    std::uint8_t reserved = 0;
    std::uint64_t source = 0;
    std::uint64_t destination = 0;
    /// The sender's random number for the session, and the receiver's as far as the sender knows it.
    std::uint64_t epoch = 0;
    std::uint64_t echo = 0;
    /// How many `data` and `bye` messages the sender has sent in the session before this one.
    std::uint64_t sequence = 0;
};
static_assert(sizeof(WireHeader) == 48 && offsetof(WireHeader, source) == 8);

/// The header at the start of a message's first frame, or nothing if it has no valid one of this version.
std::optional<WireHeader> read_header(ByteView frame);
/// Why read_header() gave nothing.
std::string header_fault(ByteView frame);
std::string wire_frame(const WireHeader& header, std::string_view body = {});

/// The body of `hello` and `route`.
struct HelloBody {
    /// Nothing for a proxy.
    std::optional<SocketType> type;
    Duration heartbeat{};
    /// The proxies on the way to the endpoint.
    std::vector<std::uint64_t> path;

    bool operator==(const HelloBody&) const = default;
};

std::string write_hello(const HelloBody& hello);
std::optional<HelloBody> read_hello(ByteView body);

/// The body of `beat`.
std::string write_presence(const Presence& presence);
bool read_presence(ByteView body, Presence& presence);

/// Gathers messages into the frames of one `data` message.
class BatchWriter {
public:
    bool empty() const { return used_ == sizeof(WireHeader); }
    /// Returns false, and adds nothing, if the current batch must be sent first.
    bool add(std::string_view head, std::span<const Part> parts);
    bool is_full() const;
    /// Returns the frames, which are valid until clear().
    std::span<const Part> finish(const WireHeader& header);
    void clear();

private:
    Part buffer_;
    std::size_t used_ = sizeof(WireHeader);
    /// The first entry is reserved for `buffer_`.
    std::vector<Part> frames_{1};
    ByteCount attached_ = 0;
};

/// Splits a `data` message into its messages. The first frame must hold a complete header.
class BatchReader {
public:
    explicit BatchReader(std::span<const Part> frames);

    bool done() const { return rest_.empty() && attached_.empty(); }
    /// Returns false if the message is malformed. The parts share the frames' memory.
    bool next(std::string& head, std::vector<Part>& parts);

private:
    PartOwner* owner_;
    ByteView rest_;
    std::span<const Part> attached_;
};

}  // namespace weir::transport::protocol
