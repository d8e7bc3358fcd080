#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "transport/channel/zeromq/curve_keys.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::zeromq {

/// Tells libzmq which keys may connect, for all sockets of one context (ZeroMQ RFC 27, ZAP).
class Gate {
public:
    /// Its thread ends with the context, so it must outlive that.
    explicit Gate(const ZmqContext& context);
    ~Gate() { thread_.join(); }

    /// Returns the ZAP domain for a socket that admits these keys.
    std::string admit(const std::set<std::string>& keys);

private:
    void serve(ZmqHandle socket);
    bool lets_in(std::span<const std::string> request);

    std::mutex mutex_;
    std::map<std::string, std::set<std::string>> domains_;
    std::set<std::string> logged_;
    std::thread thread_;
};

/// Encrypts a socket that has not bound or connected yet. `place` is that of the address that it connects to,
/// or SIZE_MAX if it binds.
void encrypt(const ZmqContext& context, ZmqHandle& socket, const CurveKeys& keys, std::size_t place);

}  // namespace weir::zeromq
