#include "transport/channel/zeromq/kernel_stream.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "core/fd.h"

namespace weir::zeromq {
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

}  // namespace weir::zeromq
