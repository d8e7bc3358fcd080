#include <fmt/core.h>
#include <poll.h>

#include <array>
#include <thread>

#include "bench_node.h"
#include "core/error.h"

namespace weir::bench {

BenchNode::BenchNode(std::string_view name, const std::string& body, const std::vector<std::string>& flags)
    : process_(std::string(name), [&]() -> std::string {
          scratch_.become_weir(fmt::format("name: bench-{}\nmonitoring: 127.0.0.1:0\n{}", name, body), flags);
      }) {}

BenchNode::BenchNode(std::string_view name, const std::string& body, Duration duration)
    : BenchNode(name, body, {"--duration", fmt::format("{} ns", duration.count())}) {}

std::string BenchNode::logged(std::string_view text) {
    for (;; std::this_thread::sleep_for(2ms)) {
        const bool ended = process_.has_output();
        const std::string log = text_of(scratch_ / "log");
        if (const std::size_t at = log.find(text); at != std::string::npos) {
            const std::size_t start = at + text.size();
            return log.substr(start, log.find_first_of(" \n", start) - start);
        }
        if (ended) {
            throw Error("the node has ended early:\n" + log);
        }
    }
}

void BenchNode::read_until_output_of(const Process& other) {
    std::array<pollfd, 2> outputs{{{other.output_fd(), POLLIN}, {process_.output_fd(), POLLIN}}};
    while (::poll(outputs.data(), outputs.size(), -1) > 0 && outputs[0].revents == 0 &&
           process_.read_more()) {
    }
}

Value BenchNode::report() {
    try {
        process_.finish();
    } catch (const Error& error) {
        throw Error(fmt::format("{}\n{}", error.what(), text_of(scratch_ / "log")));
    }
    return parse_json(text_of(scratch_ / "report.json"));
}

Value BenchNode::stop() {
    process_.terminate();
    return report();
}

std::string generator(ByteCount size, std::size_t sources) {
    return fmt::format(
        "  board: {{type: readout, driver: {{type: sim, generate: {{size: {}, sources: {}}}}}}}\n", size,
        sources);
}

std::string chain(ByteCount size, std::size_t relays, std::size_t sources) {
    std::string devices = "devices:\n" + generator(size, sources);
    std::string links = "links:\n";
    std::string last = "board";
    for (std::size_t step = 0; step <= relays; ++step) {
        const std::string name = step == relays ? "end" : fmt::format("relay{}", step);
        devices += fmt::format("  {}: {{type: {}}}\n", name, step == relays ? "discard" : "relay");
        links += fmt::format("  - {{from: {}, to: {}}}\n", std::exchange(last, name), name);
    }
    return devices + links;
}

double million_frames_a_second(const Value& report) {
    return report["devices"]["board"]["frames_out"].as_number() / report["elapsed_seconds"].as_number() / 1e6;
}

}  // namespace weir::bench
