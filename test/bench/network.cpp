#include <arpa/inet.h>
#include <fmt/core.h>
#include <zmq.h>

#include <thread>

#include "bench_node.h"
#include "benchmarks.h"
#include "contest.h"
#include "core/error.h"
#include "core/options/units.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::bench {
namespace {

using namespace transport;
using namespace cli;

struct Trial {
    ByteCount size = 0;
    Duration duration{};
};

class LoopbackPort {
public:
    /// One that is free now.
    LoopbackPort() {
        const Fd probe(::socket(AF_INET, SOCK_STREAM, 0));
        socklen_t size = sizeof address_;
        if (::bind(probe.get(), address(), size) != 0 || ::getsockname(probe.get(), address(), &size) != 0) {
            throw_errno("cannot find a free port");
        }
    }

    std::string endpoint() const { return fmt::format("tcp://127.0.0.1:{}", ntohs(address_.sin_port)); }

    /// Returns once `listener` listens on it, or has ended.
    void wait_for(const Process& listener) {
        const auto listens = [this] {
            const Fd probe(::socket(AF_INET, SOCK_STREAM, 0));
            return ::connect(probe.get(), address(), sizeof address_) == 0;
        };
        while (!listens() && !listener.has_output()) {
            std::this_thread::sleep_for(5ms);
        }
    }

private:
    sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

    sockaddr_in address_{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
};

double weir_link(const Trial& trial) {
    LoopbackPort port;
    BenchNode receiver("receiver", fmt::format(R"(devices: {{end: {{type: discard}}}}
links: [{{from: "{}", to: end, senders: 1}}]
)",
                                               port.endpoint()));
    port.wait_for(receiver.process());
    if (receiver.process().has_output()) {
        throw Error("the receiver has ended early: " + to_json(receiver.report(), 2));
    }
    const std::string body = fmt::format("devices:\n{}links: [{{from: board, to: '{}'}}]\n",
                                         generator(trial.size), port.endpoint());
    const Value sent = BenchNode("sender", body, trial.duration).report();
    const std::uint64_t made = sent["devices"]["board"]["frames_out"].as_count();
    const std::uint64_t came = receiver.report()["devices"]["end"]["frames_in"].as_count();
    if (came != made) {
        throw Error(fmt::format("{} frames were sent, but {} came", made, came));
    }
    return million_frames_a_second(sent) * 1e6;
}

zeromq::ZmqHandle plain_socket(const zeromq::ZmqContext& context, int type, const Trial& trial) {
    zeromq::ZmqHandle socket(context, type);
    // libzmq's default, but no more bytes than a pool holds.
    const int depth = static_cast<int>(std::min<ByteCount>(1000, 64 * mib / trial.size));
    socket.set(zmq::sockopt::sndhwm, depth);
    socket.set(zmq::sockopt::rcvhwm, depth);
    socket.set(zmq::sockopt::linger, 0);
    return socket;
}

int checked(int result) {
    if (result < 0) {
        throw_errno("libzmq");
    }
    return result;
}

/// Messages a second, after a tenth of the duration to warm up.
double count_plain(const Trial& trial, const std::string& endpoint) {
    const zeromq::ZmqContext context;
    zeromq::ZmqHandle socket = plain_socket(context, ZMQ_PULL, trial);
    checked(zmq_bind(socket.handle(), endpoint.c_str()));
    zmq::message_t frame;
    const std::uint64_t between_clocks = std::max<ByteCount>(1, 64 * kib / trial.size);
    const auto rate_over = [&](Duration length) {
        const Instant start = now();
        std::uint64_t count = 0;
        do {
            checked(zmq_msg_recv(frame.handle(), socket.handle(), 0));
        } while (++count % between_clocks != 0 || now() - start < length);
        return static_cast<double>(count) / to_seconds(now() - start);
    };
    rate_over({});
    rate_over(trial.duration / 10);
    return rate_over(trial.duration);
}

template <auto send>
double plain_link(const Trial& trial) {
    LoopbackPort port;
    const std::string endpoint = port.endpoint();
    Process receiver("PULL", [&] { return std::to_string(count_plain(trial, endpoint)); });
    port.wait_for(receiver);
    const Process sender("PUSH", [&]() -> std::string {
        const std::vector<std::byte> payload(trial.size, std::byte{1});
        const zeromq::ZmqContext context;
        zeromq::ZmqHandle socket = plain_socket(context, ZMQ_PUSH, trial);
        checked(zmq_connect(socket.handle(), endpoint.c_str()));
        for (;;) {
            checked(send(socket.handle(), payload.data(), payload.size(), 0));
        }
    });
    return std::stod(receiver.finish());
}

int run(const Arguments& arguments) {
    const Rounds rounds(arguments, "[1 MiB, 1 KiB]");
    Results results(rounds);
    for (const ByteCount size : rounds.sizes) {
        const auto in_bytes = [&](double (*messages)(const Trial&)) {
            return [&, messages] {
                return messages({size, rounds.duration}) * static_cast<double>(size) / 1e9;
            };
        };
        results.hold(size_text(size), "GB/s",
                     {{"weir", in_bytes(weir_link)},
                      {"zeromq", in_bytes(plain_link<zmq_send>)},
                      {"zeromq_const", in_bytes(plain_link<zmq_send_const>)}});
    }
    return results.print(arguments);
}

}  // namespace

Command network_command() {
    return {
        .name = "network",
        .summary = "An acknowledged link between two nodes, beside plain ZeroMQ, over loopback",
        .parameters = Rounds::parameters({{"--sizes", "Bytes a frame or message (1 MiB,1 KiB)", "LIST"}}),
        .run = run,
        .footer =
            "weir          generate -> link -> discard in two nodes, from the start to the sender's end\n"
            "zeromq        PUSH to PULL with zmq_send, which writes each byte once, as the generator does\n"
            "zeromq_const  the same with zmq_send_const, which writes nothing and sends one buffer again"};
}

}  // namespace weir::bench
