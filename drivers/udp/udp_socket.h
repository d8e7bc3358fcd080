#pragma once

#include "core/fd.h"
#include "core/options/value.h"

namespace weir::drivers {

/// `name` is an interface's name, or one of its IPv4 addresses. Throws Error, and lists those that there are.
unsigned interface_index(const std::string& name);

/// Asks for a receive buffer, and returns what the kernel grants. That depends on the user's privileges.
ByteCount request_buffer(int socket, ByteCount wanted);

/// A socket that is bound, and has joined its groups, as the `udp` driver's options say.
class UdpSocket {
public:
    /// Throws UsageError for options that cannot work on any host.
    static void check(const Value& options);

    /// Warns if the kernel grants less buffer than was asked for. Throws Error with the cause and the cure.
    explicit UdpSocket(const Value& options);
    /// Takes over one that was made so.
    explicit UdpSocket(Fd socket);

    int fd() const { return fd_.get(); }
    /// What was granted, in the units of the option.
    ByteCount buffer() const { return buffer_; }
    /// Datagrams that the kernel has dropped on this socket; it wraps.
    std::uint32_t drops() const;
    /// Throws away the datagrams that wait, and returns how many.
    std::uint64_t discard_waiting() const;

private:
    void size_buffer(ByteCount wanted);

    Fd fd_;
    ByteCount buffer_ = 0;
};

}  // namespace weir::drivers
