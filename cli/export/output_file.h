#pragma once

#include <array>
#include <string>
#include <vector>

#include "core/bytes.h"
#include "core/clock.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/fd.h"

namespace weir::cli {

/// A command's buffered output: a file, or standard output for "-". Every failure throws Error. A regular
/// file that is not closed is removed, so that a part is never taken for the whole.
class OutputFile {
public:
    /// Only text may go to a terminal.
    enum class Content { binary, text };

    /// Thrown for text when its pipe is closed, since a reader such as `head` may have seen enough.
    class ReaderGone : public Error {
    public:
        using Error::Error;
    };

    explicit OutputFile(const std::string& path, Content content = Content::binary);
    ~OutputFile();

    void write(ByteView data);
    void flush();
    void close();

private:
    void write_through(ByteView data);

    std::string name_;
    Content content_;
    Fd fd_;
    bool removable_ = false;
    std::vector<std::byte> buffer_;
};

/// The most that a UDP datagram holds over IPv4.
inline constexpr std::size_t longest_udp_payload = 65507;

/// The start of a pcap file with Ethernet framing and nanosecond times.
std::array<std::byte, 24> pcap_file_header();

/// The headers that precede a payload of `size` bytes, sent to `port` of 192.0.2.2. The source address is the
/// last four bytes of `sender`, or 192.0.2.1 if that is empty.
std::array<std::byte, 58> pcap_datagram_header(std::size_t size, std::uint16_t port, WallTime arrival,
                                               const IpAddress& sender = {});

}  // namespace weir::cli
