#pragma once

#include <array>

#include "core/bytes.h"
#include "core/clock.h"
#include "core/endpoint.h"

// The headers for writing UDP datagrams to a pcap file, with Ethernet framing and nanosecond times.

namespace weir::recording {

/// The most that a UDP datagram holds over IPv4.
inline constexpr std::size_t longest_udp_payload = 65507;

std::array<std::byte, 24> pcap_file_header();

/// The headers that precede a payload of `size` bytes, sent to `port` of 192.0.2.2. The source address is the
/// last four bytes of `sender`, or 192.0.2.1 if that is empty.
std::array<std::byte, 58> pcap_datagram_header(std::size_t size, std::uint16_t port, WallTime arrival,
                                               const IpAddress& sender = {});

}  // namespace weir::recording
