#include "transport/channel/zeromq/addresses.h"

#include <arpa/inet.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "core/endpoint.h"
#include "core/error.h"
#include "core/fd.h"
#include "core/log.h"

namespace weir::transport::zeromq {
namespace {

using Scheme = ChannelAddress::Scheme;

constexpr int looking_up = -1;
/// Enough for a name from /etc/hosts or a cache, which then needs no second call.
constexpr Duration lookup_patience = 10ms;

std::string url_of(const ChannelAddress& address) {
    if (address.scheme != Scheme::inproc) {
        return address.text();
    }
    // Containers that share a network may have processes of the same number.
    static const WallTime epoch = wall_time();
    return fmt::format("ipc://@weir-inproc-{}-{:x}-{:x}", ::getpid(), epoch,
                       std::hash<std::string>()(address.name));
}

int try_bind(ZmqHandle& socket, const ChannelAddress& address) {
    const std::string url = url_of(address);
    while (zmq_bind(socket.handle(), url.c_str()) != 0) {
        if (errno != EINTR) {
            return errno;
        }
    }
    return 0;
}

[[noreturn]] void refuse(const ChannelAddress& address, std::string_view cause) {
    throw Error(fmt::format("cannot bind {}: {}", address.text(), cause));
}

bool is_file(const ChannelAddress& address) {
    return address.scheme == Scheme::ipc && !address.name.starts_with('@');
}

/// libzmq deletes whatever lies at the path.
void check_path_is_free(const ChannelAddress& address) {
    struct stat found {};
    if (::lstat(address.name.c_str(), &found) != 0) {
        return;
    }
    if (!S_ISSOCK(found.st_mode)) {
        refuse(address, "a file that is no socket lies there");
    }
    // A live listener turns a datagram socket away for its type, and never hears of it.
    const Fd probe(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_un path{.sun_family = AF_UNIX};
    address.name.copy(path.sun_path, sizeof path.sun_path - 1);
    const int code =
        ::connect(probe.get(), reinterpret_cast<const sockaddr*>(&path), sizeof path) == 0 ? 0 : errno;
    if (code != ECONNREFUSED && code != ENOENT) {
        refuse(address, errno_text(code == 0 || code == EPROTOTYPE ? EADDRINUSE : code));
    }
}

ino_t inode_of(const std::string& path) {
    struct stat found {};
    return ::lstat(path.c_str(), &found) == 0 ? found.st_ino : 0;
}

int family_of(const std::string& host) {
    try {
        return resolve({host}).family();
    } catch (const Error&) {
        return AF_UNSPEC;
    }
}

bool needs_name_server(const std::string& host) {
    in_addr number{};
    return host != "localhost" && host.find(':') == host.npos && ::inet_aton(host.c_str(), &number) == 0;
}

}  // namespace

std::string numeric_host(const std::string& host) {
    const SocketAddress address = resolve({host});
    std::array<char, NI_MAXHOST> text{};
    ::getnameinfo(address.get(), address.size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    return text.data();
}

ZmqBinding::ZmqBinding(ZmqHandle& socket, ChannelAddress address, const SocketConfig& config)
    : address_(std::move(address)) {
    if (address_.scheme == Scheme::tcp) {
        bind_tcp(socket, config);
    } else {
        bind_local(socket);
    }
}

ZmqBinding::~ZmqBinding() {
    if (inode_ != 0 && inode_of(address_.name) == inode_) {
        ::unlink(address_.name.c_str());
    }
}

void ZmqBinding::bind_tcp(ZmqHandle& socket, const SocketConfig& config) {
    ChannelAddress tried = address_;
    const bool is_interface = ::if_nametoindex(tried.name.c_str()) != 0;
    if (tried.name != "*" && !is_interface) {
        tried.name = numeric_host(tried.name);
    }
    socket.set(zmq::sockopt::ipv6, tried.name.find(':') != std::string::npos);
    int code = tried.port == 0 ? EADDRINUSE : try_bind(socket, tried);
    if (code == EADDRINUSE && (tried.port == 0 || config.auto_bind)) {
        const unsigned ports = config.port_range_max - config.port_range_min + 1U;
        // Devices that start together begin at different ports.
        const WallTime first = wall_time() / 16;
        for (unsigned i = 0; i < ports && code == EADDRINUSE; ++i) {
            tried.port = static_cast<std::uint16_t>(config.port_range_min + (first + i) % ports);
            code = try_bind(socket, tried);
        }
        if (code == EADDRINUSE) {
            refuse(address_, fmt::format("every port from {} to {} is in use", config.port_range_min,
                                         config.port_range_max));
        }
    }
    if (code != 0) {
        refuse(address_,
               code == EADDRNOTAVAIL || code == ENODEV ? "this host has no such address" : errno_text(code));
    }
    if (address_.port != 0 && address_.port != tried.port) {
        log_warning("{}: {} is in use, so it binds port {} instead", config.name(), address_.text(),
                    tried.port);
    }
    address_.port = tried.port;
    if (is_interface) {
        address_.name =
            parse_endpoint(socket.get(zmq::sockopt::last_endpoint).substr(std::strlen("tcp://"))).host;
    }
}

void ZmqBinding::bind_local(ZmqHandle& socket) {
    if (is_file(address_)) {
        check_path_is_free(address_);
    }
    if (address_.scheme == Scheme::inproc) {
        socket.set(zmq::sockopt::integral_option<ZMQ_IPC_FILTER_PID, pid_t>(), ::getpid());
    }
    const int code = try_bind(socket, address_);
    socket.set(zmq::sockopt::array_option<ZMQ_IPC_FILTER_PID>(), zmq::const_buffer());
    if (code != 0) {
        refuse(address_, code == ENOENT ? "its folder does not exist" : errno_text(code));
    }
    inode_ = is_file(address_) ? inode_of(address_.name) : 0;
}

bool ZmqDial::start(ZmqHandle& socket) {
    if (started_) {
        return true;
    }
    int family = AF_UNIX;
    if (address_.scheme == Scheme::tcp && !needs_name_server(address_.name)) {
        family = family_of(address_.name);
    } else if (address_.scheme == Scheme::tcp) {
        if (!lookup_ || *lookup_ == AF_UNSPEC) {
            lookup_ = std::make_shared<std::atomic<int>>(looking_up);
            // Detached, since a lookup cannot be cancelled and closing must not wait for it.
            std::thread([result = lookup_, host = address_.name] { *result = family_of(host); }).detach();
            for (const Instant end = now() + lookup_patience; *lookup_ == looking_up && now() < end;) {
                std::this_thread::sleep_for(200us);
            }
        }
        family = *lookup_;
    }
    if (family == looking_up || family == AF_UNSPEC) {
        return false;
    }
    socket.set(zmq::sockopt::ipv6, family == AF_INET6);
    // libzmq gets the name and not the number, so that it finds a peer that comes back elsewhere.
    const std::string url = url_of(address_);
    while (zmq_connect(socket.handle(), url.c_str()) != 0) {
        if (const int code = errno; code != EINTR) {
            throw_errno("cannot connect to " + address_.text(), code);
        }
    }
    started_ = true;
    return true;
}

void ZmqDial::restart(ZmqHandle& socket) {
    const std::string url = url_of(address_);
    while (zmq_disconnect(socket.handle(), url.c_str()) != 0 && errno == EINTR) {
    }
    while (zmq_connect(socket.handle(), url.c_str()) != 0 && errno == EINTR) {
    }
}

void set_kernel_buffers(ZmqHandle& socket, const SocketConfig& config) {
    // To libzmq, -1 means the kernel's default.
    socket.set(zmq::sockopt::sndbuf,
               config.snd_kernel_size != 0 ? static_cast<int>(config.snd_kernel_size) : -1);
    socket.set(zmq::sockopt::rcvbuf,
               config.rcv_kernel_size != 0 ? static_cast<int>(config.rcv_kernel_size) : -1);
}

}  // namespace weir::transport::zeromq
