#include "transport/channel/zeromq/monitor.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>

#include "core/error.h"
#include "core/fd.h"

namespace weir::transport::zeromq {
namespace {

ino_t socket_inode(int descriptor) {
    struct stat found {};
    return ::fstat(descriptor, &found) == 0 && S_ISSOCK(found.st_mode) ? found.st_ino : 0;
}

}  // namespace

KernelStream::KernelStream(int descriptor) : descriptor_(descriptor), inode_(socket_inode(descriptor)) {}

bool KernelStream::is_open() const {
    return inode_ != 0 && socket_inode(descriptor_) == inode_;
}

std::optional<Duration> KernelStream::quiet_for() const {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (::getsockopt(descriptor_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 || !is_open()) {
        return std::nullopt;
    }
    return std::chrono::milliseconds(info.tcpi_last_data_recv);
}

bool KernelStream::is_unanswered_for(Duration time) const {
    tcp_info info{};
    socklen_t size = sizeof info;
    if (::getsockopt(descriptor_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
        std::chrono::milliseconds(info.tcpi_last_ack_recv) < time) {
        return false;
    }
    // The pauses between tries grow, so an old answer counts only if a later try has had time to be answered.
    constexpr std::uint32_t answer_milliseconds = 1000;
    const bool resent_in_vain = info.tcpi_retransmits >= 2 &&
                                info.tcpi_last_data_sent >= answer_milliseconds &&
                                info.tcpi_last_data_sent + answer_milliseconds < info.tcpi_last_ack_recv;
    return resent_in_vain || info.tcpi_probes >= 2;
}

void KernelStream::shut_down() const {
    if (!is_open()) {
        return;
    }
    // A descriptor of our own cannot become another socket's between the check and the call.
    const Fd held(::fcntl(descriptor_, F_DUPFD_CLOEXEC, 0));
    if (socket_inode(held.get()) == inode_) {
        // The kernel then discards what it has not sent.
        const linger at_once{.l_onoff = 1, .l_linger = 0};
        ::setsockopt(held.get(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
        ::shutdown(held.get(), SHUT_RDWR);
    }
}

namespace {

constexpr int failures = ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL | ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL |
                         ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;
constexpr int followed = failures | ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_CONNECTED | ZMQ_EVENT_CONNECT_RETRIED |
                         ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_DISCONNECTED;
/// A closed connection counts as refused if no successful handshake is matched to it within this time.
constexpr Duration longest_doubt = 1s;
constexpr Duration look_interval = 1s;

}  // namespace

ZmqMonitor::ZmqMonitor(const ZmqContext& context, ZmqHandle& socket, std::optional<Duration> patience)
    : socket_(socket), reader_(context, ZMQ_PAIR), patience_(patience) {
    if (patience) {
        // The kernel then probes an idle connection each second. A host that has rebooted answers with a
        // reset.
        socket.set(zmq::sockopt::tcp_keepalive, 1);
        socket.set(zmq::sockopt::tcp_keepalive_idle, 1);
        socket.set(zmq::sockopt::tcp_keepalive_intvl, 1);
        socket.set(zmq::sockopt::tcp_keepalive_cnt, static_cast<int>(*patience / 1s));
    }
    static std::atomic<std::uint64_t> made{0};
    const std::string url = "inproc://monitor-" + std::to_string(++made);
    // A full queue would block libzmq's thread, and with it every socket.
    reader_.set(zmq::sockopt::rcvhwm, 0);
    if (zmq_socket_monitor(socket.handle(), url.c_str(), followed) != 0 ||
        zmq_connect(reader_.handle(), url.c_str()) != 0) {
        throw_errno("cannot watch a ZeroMQ socket");
    }
}

ZmqMonitor::~ZmqMonitor() {
    zmq_socket_monitor(socket_.handle(), nullptr, 0);
}

void ZmqMonitor::poll(const Listener& listener) {
    zmq::message_t event;
    zmq::message_t address;
    while (reader_.receive(event) && reader_.receive(address)) {
        address_ = address.to_string_view();
        const std::byte* fields = event.data<std::byte>();
        take(load<std::uint16_t>(fields), load<std::int32_t>(fields + sizeof(std::uint16_t)), listener);
        settle(listener);
    }
    settle(listener);
    close_unanswered();
}

/// Keepalive does not cover a connection with data under way, which TCP would try for a quarter of an hour.
/// TCP_USER_TIMEOUT would, but it also closes the connection to a healthy peer that does not read for a
/// while.
void ZmqMonitor::close_unanswered() {
    if (next_look_ == never || now() < next_look_) {
        return;
    }
    next_look_ = joined_.empty() && greeting_.empty() ? never : now() + look_interval;
    for (const std::set<int>* descriptors : {&joined_, &greeting_}) {
        for (const int descriptor : *descriptors) {
            if (const KernelStream stream(descriptor); patience_ && stream.is_unanswered_for(*patience_)) {
                stream.shut_down();
            }
        }
    }
}

Instant ZmqMonitor::deadline() const {
    return std::min(doubtful_ != 0 ? doubt_ends_ : never, next_look_);
}

void ZmqMonitor::forget() {
    joined_.clear();
    greeting_.clear();
    successes_ = doubtful_ = 0;
}

void ZmqMonitor::take(int event, int descriptor, const Listener& listener) {
    const bool failed = std::exchange(after_failure_, (event & failures) != 0);
    if (event == ZMQ_EVENT_ACCEPTED || event == ZMQ_EVENT_CONNECTED) {
        greeting_.insert(descriptor);
        if (patience_ && address_.starts_with("tcp://")) {
            next_look_ = std::min(next_look_, now() + look_interval);
        }
    } else if (event == ZMQ_EVENT_CONNECT_RETRIED) {
        listener(Event::retrying, address_);
    } else if (event == ZMQ_EVENT_HANDSHAKE_SUCCEEDED && greeting_.size() + doubtful_ > successes_) {
        ++successes_;
        listener(Event::joined, address_);
    } else if (event == ZMQ_EVENT_DISCONNECTED && joined_.erase(descriptor) != 0) {
        listener(Event::left, address_);
    } else if (event == ZMQ_EVENT_DISCONNECTED && greeting_.erase(descriptor) != 0) {
        if (failed && successes_ <= greeting_.size() + doubtful_) {
            listener(Event::refused, address_);
        } else {
            ++doubtful_;
            doubt_ends_ = now() + longest_doubt;
        }
    }
}

void ZmqMonitor::settle(const Listener& listener) {
    for (; doubtful_ != 0 && successes_ > greeting_.size(); --doubtful_, --successes_) {
        listener(Event::left, address_);
    }
    for (; doubtful_ != 0 && (successes_ == 0 || now() >= doubt_ends_); --doubtful_) {
        listener(Event::refused, address_);
    }
    if (doubtful_ == 0 && successes_ >= greeting_.size()) {
        joined_.merge(greeting_);
        greeting_.clear();
        successes_ = 0;
    }
}

std::uint64_t new_publication() {
    static std::atomic<std::uint64_t> last{0};
    return ++last;
}

std::uint64_t ZmqPublications::of(zmq::message_t& frame) {
    const auto [found, is_new] = connections_.try_emplace(zmq_msg_gets(frame.handle(), "Socket-Type"));
    Connection& connection = found->second;
    if (is_new) {
        connection.descriptor = zmq_msg_get(frame.handle(), ZMQ_SRCFD);
    }
    if (is_new || frame.size() < connection.kept.size()) {
        connection.kept.copy(frame);
    }
    connection.closed = false;
    return connection.publication;
}

void ZmqPublications::sweep(const std::function<bool(int)>& is_open) {
    std::unordered_map<int, std::uint64_t> newest;
    for (const auto& [key, connection] : connections_) {
        newest[connection.descriptor] = std::max(newest[connection.descriptor], connection.publication);
    }
    for (auto each = connections_.begin(); each != connections_.end();) {
        Connection& connection = each->second;
        const bool closed =
            !is_open(connection.descriptor) || newest[connection.descriptor] != connection.publication;
        const bool was_closed = std::exchange(connection.closed, closed);
        each = closed && was_closed ? connections_.erase(each) : std::next(each);
    }
}

}  // namespace weir::transport::zeromq
