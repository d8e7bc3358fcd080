#pragma once

#include <array>
#include <optional>

#include "core/endpoint.h"
#include "core/fd.h"
#include "core/options/options.h"

namespace weir::drivers {

/// Datagrams to and from the one board that a `bus` names.
class UdpLink {
public:
    /// The keys `address` and `timeout`.
    static Schema schema(std::string_view address_help);
    /// Throws UsageError with the place.
    static Endpoint read_address(const Value& bus, std::uint16_t usual_port);

    UdpLink(const Value& bus, std::uint16_t usual_port);

    /// Forgets what has come so far: late answers to earlier requests.
    void drain();
    /// Sends a request, and starts the timeout for its answer.
    void send(ByteView request);
    /// The next datagram, valid until the next call, or nothing after the timeout. Throws NoAnswer when the
    /// network says that the board is not there.
    std::optional<ByteView> receive();

    /// Throws NoAnswer, with the timeout as its cause.
    [[noreturn]] void give_up() const;

private:
    [[noreturn]] void give_up(const std::string& cause) const;

    Endpoint board_;
    Duration timeout_;
    Fd socket_;
    Instant deadline_{};
    std::array<std::byte, 1500> buffer_{};
};

/// A request id that an earlier or a concurrent client is unlikely to have in flight.
unsigned first_request_id();

}  // namespace weir::drivers
