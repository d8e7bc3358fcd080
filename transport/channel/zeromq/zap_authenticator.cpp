#include "transport/channel/zeromq/zap_authenticator.h"

#include <array>
#include <csignal>

#include "core/error.h"
#include "core/log.h"

namespace weir::transport::zeromq {
namespace {

/// The parts of a request.
enum RequestPart : std::uint8_t { version, number, domain, address, identity, mechanism, credentials };

constexpr std::size_t key_bytes = 32;
constexpr std::size_t most_logged = 256;

/// Waits for the next one. It is empty once the context ends.
std::vector<std::string> receive_request(ZmqHandle& socket) {
    std::vector<std::string> request;
    for (zmq::message_t frame; request.empty() || frame.more();) {
        if (zmq_msg_recv(frame.handle(), socket.handle(), 0) >= 0) {
            request.emplace_back(frame.to_string_view());
        } else if (errno != EINTR) {
            return {};
        }
    }
    return request;
}

}  // namespace

ZapAuthenticator::ZapAuthenticator(const ZmqContext& context) {
    ZmqHandle socket(context, ZMQ_REP);
    if (zmq_bind(socket.handle(), "inproc://zeromq.zap.01") != 0) {
        throw_errno("cannot start to check who connects");
    }
    sigset_t all;
    sigset_t before;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before);
    thread_ = std::thread(&ZapAuthenticator::serve, this, std::move(socket));
    ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

std::string ZapAuthenticator::admit(const std::set<std::string>& keys) {
    const std::lock_guard lock(mutex_);
    return domains_.emplace(fmt::format("curve-{}", domains_.size()), keys).first->first;
}

std::string ZapAuthenticator::admit(AllowList hosts, Counter* refused) {
    const std::lock_guard lock(mutex_);
    const std::string name = fmt::format("hosts-{}", unencrypted_domains_.size());
    unencrypted_domains_[name] = {std::move(hosts), refused};
    return name;
}

bool ZapAuthenticator::is_first_refusal(const std::string& peer) {
    return logged_.size() < most_logged && logged_.insert(peer).second;
}

void ZapAuthenticator::serve(ZmqHandle socket) {
    for (std::vector<std::string> request; (request = receive_request(socket)).size() > mechanism;) {
        const std::string_view status = lets_in(request) ? "200" : "400";
        socket.send(std::array{Part(text_bytes(request[version])), Part(text_bytes(request[number])),
                               Part(text_bytes(status)), Part(), Part(), Part()});
    }
}

bool ZapAuthenticator::admits_host(const std::string& zap_domain, const std::string& peer) {
    const std::lock_guard lock(mutex_);
    const auto hosts = unencrypted_domains_.find(zap_domain);
    if (hosts == unencrypted_domains_.end() || hosts->second.allowed.admits(peer)) {
        return true;
    }
    if (hosts->second.refused != nullptr) {
        hosts->second.refused->add();
    }
    if (is_first_refusal(peer)) {
        log_warning(
            "{0} may not connect: to admit it, add it to 'allow_from' in the node's file, or give 'weir "
            "device' or 'weir channel' the flag --allow-from {0}",
            peer);
    }
    return false;
}

bool ZapAuthenticator::lets_in(std::span<const std::string> request) {
    if (!admits_host(request[domain], request[address])) {
        return false;
    }
    const std::lock_guard lock(mutex_);
    const auto allowed = domains_.find(request[domain]);
    // A socket of this context that is not encrypted.
    if (allowed == domains_.end()) {
        return request[mechanism] == "NULL";
    }
    if (request[mechanism] != "CURVE" || request.size() <= credentials ||
        request[credentials].size() != key_bytes) {
        return false;
    }
    std::array<char, 41> key{};
    zmq_z85_encode(key.data(), reinterpret_cast<const std::uint8_t*>(request[credentials].data()), key_bytes);
    const bool known = allowed->second.contains(key.data());
    if (!known && is_first_refusal(key.data())) {
        log_warning("the key \"{}\" from {} is not in 'allow'", key.data(), request[address]);
    }
    return known;
}

void check_addresses(const ZmqContext& context, ZmqHandle& socket, const SocketConfig& config) {
    if (AllowList hosts(config.allow_from); config.checks_addresses() && !hosts.admits_everyone()) {
        socket.set(zmq::sockopt::zap_domain, context.authenticator().admit(std::move(hosts)));
    }
}

void encrypt(const ZmqContext& context, ZmqHandle& socket, const CurveKeys& keys, std::size_t place) {
    if (place == SIZE_MAX) {
        socket.set(zmq::sockopt::zap_domain, context.authenticator().admit(keys.allowed));
        socket.set(zmq::sockopt::curve_server, 1);
    } else {
        socket.set(zmq::sockopt::curve_serverkey, keys.servers.at(place));
        socket.set(zmq::sockopt::curve_publickey, keys.own.public_key);
    }
    socket.set(zmq::sockopt::curve_secretkey, keys.own.secret_key);
}

}  // namespace weir::transport::zeromq
