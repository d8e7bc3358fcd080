#include "drivers/registers/udp_link.h"

#include <fmt/core.h>
#include <sys/random.h>

#include "core/options/units.h"
#include "core/waiter.h"
#include "drivers/registers/buses.h"

namespace weir::drivers {

Schema UdpLink::schema(std::string_view address_help) {
    return {{.name = "address", .help = address_help, .required = true},
            {.name = "timeout",
             .kind = OptionKind::duration,
             .help = "How long to wait for each answer.",
             .fallback = "1 s",
             .least = Duration(1ms).count(),
             .most = Duration(10s).count()}};
}

Endpoint UdpLink::read_address(const Value& bus, std::uint16_t usual_port) {
    Endpoint board = parse_endpoint(bus["address"], usual_port);
    if (board.host.empty() || board.port == 0) {
        bus["address"].fail(
            fmt::format("'address' needs the board's host and port, such as 192.168.10.16:{}", usual_port));
    }
    return board;
}

UdpLink::UdpLink(const Value& bus, std::uint16_t usual_port)
    : board_(read_address(bus, usual_port)), timeout_(bus["timeout"].as_duration()) {
    const SocketAddress address = resolve(board_);
    socket_.reset(::socket(address.family(), SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
    if (!socket_ || ::connect(socket_.get(), address.get(), address.size) != 0) {
        throw_errno("cannot reach the registers at " + board_.text());
    }
}

void UdpLink::drain() {
    // Reading also takes a pending ICMP error, which concerns an earlier request.
    for (int i = 0; i < 1000; ++i) {
        if (::recv(socket_.get(), buffer_.data(), buffer_.size(), 0) < 0 && errno == EAGAIN) {
            return;
        }
    }
}

void UdpLink::send(ByteView request) {
    if (::send(socket_.get(), request.data(), request.size(), 0) < 0) {
        give_up(": " + errno_text());
    }
    deadline_ = now() + timeout_;
}

std::optional<ByteView> UdpLink::receive() {
    Waiter waiter;
    const Waiter::Watch watch = waiter.watch(socket_.get());
    while (now() < deadline_) {
        waiter.wait(deadline_);
        const ssize_t size = ::recv(socket_.get(), buffer_.data(), buffer_.size(), 0);
        if (size >= 0) {
            return ByteView(buffer_).first(static_cast<std::size_t>(size));
        }
        if (errno != EAGAIN) {
            give_up(": " + errno_text());
        }
    }
    return std::nullopt;
}

void UdpLink::give_up() const {
    give_up(" within " + duration_text(timeout_));
}

void UdpLink::give_up(const std::string& cause) const {
    throw NoAnswer(fmt::format("no answer from {}{}. Check that the board is on, and its address and port",
                               board_.text(), cause));
}

unsigned first_request_id() {
    unsigned id = 0;
    return ::getrandom(&id, sizeof id, GRND_NONBLOCK) == sizeof id ? id : static_cast<unsigned>(wall_time());
}

}  // namespace weir::drivers
