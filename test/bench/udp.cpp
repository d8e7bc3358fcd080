#include <netinet/udp.h>

#include <algorithm>

#include "bench_node.h"
#include "benchmarks.h"
#include "boards.h"
#include "contest.h"
#include "core/endpoint.h"
#include "core/error.h"
#include "core/options/units.h"
#include "link_trial.h"

namespace weir::bench {
namespace {

using namespace cli;

constexpr int halvings = 4;

struct Sent {
    std::uint64_t datagrams = 0;
    double per_second = 0;
};

/// One trial at a rate, of which 0 is no limit. It says what was sent, and how much of it came.
using Trial = std::function<std::pair<Sent, std::uint64_t>(double rate)>;

/// The kernel cuts each large send into datagrams, so one core can send more than another can receive.
Sent send_to(const std::string& address, ByteCount size, double rate, Duration duration) {
    const Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    const SocketAddress to = resolve(parse_endpoint(address));
    const std::size_t together = std::bit_floor(std::clamp<std::size_t>(60 * kib / size, 1, 32));
    if (::connect(socket.get(), to.get(), to.size) != 0 ||
        !set_socket_option(socket.get(), SOL_UDP, UDP_SEGMENT, static_cast<int>(size))) {
        throw_errno("cannot send to " + address);
    }
    const std::vector<std::byte> data = counted_frames(size);
    Sent sent;
    const Instant start = now();
    for (Duration passed{}; passed < duration; passed = now() - start) {
        if (rate == 0 || static_cast<double>(sent.datagrams) <= rate * to_seconds(passed)) {
            if (::send(socket.get(), &data[sent.datagrams % counter_period * size], together * size, 0) < 0) {
                throw_errno("cannot send to " + address);
            }
            sent.datagrams += together;
        }
    }
    sent.per_second = static_cast<double>(sent.datagrams) / to_seconds(now() - start);
    return sent;
}

/// In millions of datagrams a second.
double highest_rate(const Trial& trial) {
    const auto [flat_out, came] = trial(0);
    if (came == flat_out.datagrams) {
        return flat_out.per_second / 1e6;
    }
    double high = flat_out.per_second;
    double low = high * static_cast<double>(came) / static_cast<double>(flat_out.datagrams) / 2;
    double best = 0;
    for (int step = 0; step < halvings || (best == 0 && step < 3 * halvings); ++step) {
        const double rate = step < halvings ? (low + high) / 2 : high / 2;
        const auto [sent, got] = trial(rate);
        (got == sent.datagrams ? low : high) = rate;
        best = got == sent.datagrams ? sent.per_second : best;
    }
    return best / 1e6;
}

/// With the udp driver's buffer.
Fd listen_on_loopback() {
    constexpr int buffer = 32 * mib;
    Fd socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    if (!set_socket_option(socket.get(), SOL_SOCKET, SO_RCVBUFFORCE, buffer)) {
        set_socket_option(socket.get(), SOL_SOCKET, SO_RCVBUF, buffer);
    }
    const SocketAddress address = resolve({"127.0.0.1", 0});
    if (::bind(socket.get(), address.get(), address.size) != 0) {
        throw_errno("cannot listen on loopback");
    }
    return socket;
}

/// Polls until nothing has come for a while.
std::uint64_t count_datagrams(const Fd& socket, ByteCount size) {
    constexpr std::size_t batch = 64;
    std::vector<std::byte> room(batch * size);
    std::array<iovec, batch> buffers{};
    std::array<mmsghdr, batch> messages{};
    for (std::size_t index = 0; index < batch; ++index) {
        buffers[index] = {&room[index * size], size};
        messages[index].msg_hdr = {.msg_iov = &buffers[index], .msg_iovlen = 1};
    }
    std::uint64_t count = 0;
    for (Instant last = never; last == never || now() - last < 200ms;) {
        if (const int got = ::recvmmsg(socket.get(), messages.data(), batch, MSG_DONTWAIT, nullptr);
            got > 0) {
            count += static_cast<std::uint64_t>(got);
            last = now();
        }
    }
    return count;
}

int run(const Arguments& arguments) {
    const Rounds rounds(arguments, "[1 KiB, 8 KiB]");
    Results results(rounds);
    // The sender stands for a board, so no receiver shares its core.
    const CpuPair cpus = usual_cpus();
    pin_to_cpu(cpus[0]);
    for (const ByteCount size : rounds.sizes) {
        const Trial weir = [&](double rate) {
            BenchNode node("udp", board_node("{type: udp, listen: '127.0.0.1:0'}", size),
                           {fmt::format("--set=devices.board.cpus={}", cpus[1]),
                            fmt::format("--set=devices.end.cpus={}", cpus[1])});
            node.wait_for_start();
            const Sent sent = send_to(node.logged("listening on UDP "), size, rate, rounds.duration);
            return std::pair(sent, node.stop()["devices"]["end"]["frames_out"].as_count());
        };
        const Trial bare = [&](double rate) {
            const Fd socket = listen_on_loopback();
            Process receiver("recvmmsg", [&] {
                pin_to_cpu(cpus[1]);
                return std::to_string(count_datagrams(socket, size));
            });
            const Sent sent =
                send_to(fmt::format("127.0.0.1:{}", local_port(socket.get())), size, rate, rounds.duration);
            return std::pair<Sent, std::uint64_t>(sent, std::stoull(receiver.finish()));
        };
        results.hold(
            size_text(size), "M datagrams/s",
            {{"weir", [&] { return highest_rate(weir); }}, {"recvmmsg", [&] { return highest_rate(bare); }}});
    }
    return results.print(arguments);
}

}  // namespace

Command udp_command() {
    return {.name = "udp",
            .summary = "The udp driver's highest rate without loss on loopback, beside a bare recvmmsg loop",
            .parameters = Rounds::parameters({{"--sizes", "Bytes a datagram (1 KiB,8 KiB)", "LIST"}}),
            .run = run};
}

}  // namespace weir::bench
