#pragma once

#include <map>
#include <mutex>
#include <thread>

#include "core/allow_list.h"
#include "core/counters.h"
#include "transport/channel/zeromq/curve_keys.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::transport::zeromq {

/// Tells libzmq which keys and addresses may connect, for all sockets of one context (ZeroMQ RFC 27, ZAP).
class ZapAuthenticator {
public:
    /// The thread ends with the context, so destroy the authenticator after the context.
    explicit ZapAuthenticator(const ZmqContext& context);
    ~ZapAuthenticator() { thread_.join(); }

    /// Returns the ZAP domain for a socket that admits these keys.
    std::string admit(const std::set<std::string>& keys);
    /// The same for an unencrypted socket that admits these hosts. The ZAP thread counts into `refused`,
    /// if there is one.
    std::string admit(AllowList hosts, Counter* refused = nullptr);
    /// Whether such a socket admits the peer at this IP address. It logs each refused address once.
    bool admits_host(const std::string& zap_domain, const std::string& peer);

private:
    struct Hosts {
        AllowList allowed;
        Counter* refused = nullptr;
    };

    bool is_first_refusal(const std::string& peer);
    void serve(ZmqHandle socket);
    bool lets_in(std::span<const std::string> request);

    std::mutex mutex_;
    std::map<std::string, std::set<std::string>> domains_;
    std::map<std::string, Hosts> unencrypted_domains_;
    std::set<std::string> logged_;
    std::thread thread_;
};

/// Carries out `allow_from` on a socket that is about to bind.
void check_addresses(const ZmqContext& context, ZmqHandle& socket, const SocketConfig& config);

/// Encrypts a socket that has not bound or connected yet. `place` is that of the address that it connects to,
/// or SIZE_MAX if it binds.
void encrypt(const ZmqContext& context, ZmqHandle& socket, const CurveKeys& keys, std::size_t place);

}  // namespace weir::transport::zeromq
