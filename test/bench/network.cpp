#include <arpa/inet.h>
#include <fmt/core.h>
#include <zmq.h>

#include <thread>

#include "benchmarks.h"
#include "core/error.h"
#include "core/options.h"
#include "core/units.h"
#include "core/yaml.h"
#include "process.h"
#include "scratch.h"
#include "spread.h"
#include "transport/channel/zeromq/handles.h"

namespace weir::bench {
namespace {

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

/// One `weir run`.
class BenchNode {
public:
    BenchNode(std::string_view name, const std::string& body, const std::vector<std::string>& flags = {})
        : process_(std::string(name), [&]() -> std::string {
              scratch_.become_weir(fmt::format("name: {}\nmonitoring: {{listen: off}}\n{}", name, body),
                                   flags);
          }) {}

    const Process& process() const { return process_; }

    Value report() {
        try {
            process_.finish();
        } catch (const Error& error) {
            throw Error(fmt::format("{}\n{}", error.what(), text_of(scratch_ / "log")));
        }
        return parse_json(text_of(scratch_ / "report.json"));
    }

private:
    Scratch scratch_;
    Process process_;
};

/// The report of a node whose generator sends `to` there. `devices` are its others.
Value generate(const Trial& trial, std::string_view devices, std::string_view to) {
    const std::string body = fmt::format(R"(devices:
  board: {{type: readout, driver: {{type: sim, generate: {{size: {}}}}}, format: sim}}
  {}
links: [{{from: board, to: "{}"}}]
)",
                                         trial.size, devices, to);
    return BenchNode("sender", body, {"--duration", fmt::format("{} ns", trial.duration.count())}).report();
}

double rate_of(const Value& report) {
    return report["devices"]["board"]["frames_out"].as_number() / report["elapsed_seconds"].as_number();
}

double generator_alone(const Trial& trial) {
    return rate_of(generate(trial, "end: {type: discard}", "end"));
}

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
    const Value sent = generate(trial, "", port.endpoint());
    const std::uint64_t made = sent["devices"]["board"]["frames_out"].as_count();
    const std::uint64_t came = receiver.report()["devices"]["end"]["frames_in"].as_count();
    if (came != made) {
        throw Error(fmt::format("{} frames were sent, but {} came", made, came));
    }
    return rate_of(sent);
}

zeromq::ZmqHandle plain_socket(const zeromq::ZmqContext& context, int type, const Trial& trial) {
    zeromq::ZmqHandle socket(context, type);
    // libzmq's default, but no more bytes than a pool holds.
    const int depth = static_cast<int>(std::min<ByteCount>(1000, 64 * mib / trial.size));
    socket.set(ZMQ_SNDHWM, depth);
    socket.set(ZMQ_RCVHWM, depth);
    socket.set(ZMQ_LINGER, 0);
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
    const zeromq::ZmqHandle socket = plain_socket(context, ZMQ_PULL, trial);
    checked(zmq_bind(socket.get(), endpoint.c_str()));
    zeromq::ZmqFrame frame;
    const std::uint64_t between_clocks = std::max<ByteCount>(1, 64 * kib / trial.size);
    const auto rate_over = [&](Duration length) {
        const Instant start = now();
        std::uint64_t count = 0;
        do {
            checked(zmq_msg_recv(frame.get(), socket.get(), 0));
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
        const zeromq::ZmqHandle socket = plain_socket(context, ZMQ_PUSH, trial);
        checked(zmq_connect(socket.get(), endpoint.c_str()));
        for (;;) {
            checked(send(socket.get(), payload.data(), payload.size(), 0));
        }
    });
    return std::stod(receiver.finish());
}

struct Contender {
    std::string_view name;
    /// Returns messages a second.
    double (*run)(const Trial&);
};

constexpr std::array contenders = {Contender{"weir", weir_link}, Contender{"zeromq", plain_link<zmq_send>},
                                   Contender{"zeromq_const", plain_link<zmq_send_const>},
                                   Contender{"generator", generator_alone}};

Value measure(const Trial& trial, std::size_t pairs) {
    std::array<std::vector<double>, contenders.size()> rates;
    // In turn, and each time with another first, so that a drift of the host falls on all alike.
    for (std::size_t pair = 0; pair < pairs; ++pair) {
        for (std::size_t turn = 0; turn < contenders.size(); ++turn) {
            const std::size_t index = (pair + turn) % contenders.size();
            rates[index].push_back(contenders[index].run(trial));
        }
    }
    Value messages;
    Value bytes;
    Value ratios;
    for (std::size_t index = 0; index < contenders.size(); ++index) {
        const std::string_view name = contenders[index].name;
        const double median = messages.set(name, spread_of(rates[index]))["median"].as_number();
        bytes.set(name, median * static_cast<double>(trial.size));
        std::vector<double> by_pair = rates.front();
        for (std::size_t pair = 0; pair < pairs; ++pair) {
            by_pair[pair] /= rates[index][pair];
        }
        ratios.set(name, spread_of(std::move(by_pair)));
    }
    ratios.erase("weir");
    Value result;
    result.set("size", trial.size);
    result.set("messages_per_second", std::move(messages));
    result.set("bytes_per_second", std::move(bytes));
    result.set("weir_over", std::move(ratios));
    return result;
}

void print_table(const Value& results) {
    fmt::print("{:<8}{:<14}{:>14}{:>8}  weir / this (range)\n", "size", "", "messages/s", "GB/s");
    for (const Value& size : results["sizes"].items()) {
        for (const Contender& contender : contenders) {
            fmt::print("{:<8}{:<14}{:>14.0f}{:>8.2f}", size_text(size["size"].as_count()), contender.name,
                       size["messages_per_second"][contender.name]["median"].as_number(),
                       size["bytes_per_second"][contender.name].as_number() / 1e9);
            if (const Value& ratio = size["weir_over"][contender.name]; !ratio.is_null()) {
                fmt::print("  {:.2f} ({:.2f} to {:.2f})", ratio["median"].as_number(),
                           ratio["min"].as_number(), ratio["max"].as_number());
            }
            fmt::print("\n");
        }
    }
}

int run(const Arguments& arguments) {
    const Schema schema = {
        {.name = "sizes", .kind = OptionKind::size, .many = true, .least = 32, .most = 8 * mib},
        {.name = "pairs", .kind = OptionKind::count, .least = 1, .most = 1000},
        {.name = "duration", .kind = OptionKind::duration, .least = 1'000'000}};
    Value given;
    given.set("sizes",
              parse_flag_value("[" + arguments.get("--sizes").value_or("1 MiB, 1 KiB") + "]", "--sizes"));
    given.set("pairs", parse_flag_value(arguments.get("--pairs").value_or("5"), "--pairs"));
    given.set("duration", parse_flag_value(arguments.get("--duration").value_or("2 s"), "--duration"));
    const Value options = apply_schema(schema, given, "weir-bench network", ".");

    Value results;
    results.set("pairs", options["pairs"].as_count());
    results.set("duration_seconds", to_seconds(options["duration"].as_duration()));
    Value& sizes = results.set("sizes", Value::list());
    for (const Value& size : options["sizes"].items()) {
        sizes.push(measure({size.as_size(), options["duration"].as_duration()}, options["pairs"].as_count()));
    }
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(results, 2));
    } else {
        print_table(results);
    }
    return 0;
}

}  // namespace

Command network_command() {
    return {
        .name = "network",
        .summary = "An acknowledged link between two nodes, beside plain ZeroMQ, over loopback",
        .parameters = {{"--sizes", "Bytes a frame or message (1 MiB,1 KiB)", "LIST"},
                       {"--pairs", "Trials of each, taken in turn with the others' (5)", "N"},
                       {"--duration", "Length of a trial (2 s)", "TIME"},
                       {"--json", "Print JSON, with every trial"}},
        .run = run,
        .footer =
            "weir          generate -> link -> discard in two nodes, from the start to the sender's end\n"
            "zeromq        PUSH to PULL with zmq_send, which writes each byte once, as the generator does\n"
            "zeromq_const  the same with zmq_send_const, which writes nothing and sends one buffer again\n"
            "generator     generate -> discard in one node: the most that any link could show"};
}

}  // namespace weir::bench
