#include <arpa/inet.h>
#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/udp.h>
#include <unistd.h>

#include <fstream>

#include "bench_node.h"
#include "benchmarks.h"
#include "boards.h"
#include "contest.h"
#include "core/error.h"
#include "core/options/units.h"
#include "link_trial.h"

namespace weir::bench {
namespace {

using namespace cli;

constexpr std::size_t headers = sizeof(ether_header) + sizeof(iphdr) + sizeof(udphdr);

/// Ethernet frames of `size` bytes, each with one counted frame.
void write_capture(const std::string& path, ByteCount size) {
    std::ofstream file(path, std::ios::binary);
    const auto put = [&file](const auto& part) { file << bytes_text(bytes_of(part)); };
    const auto length = static_cast<std::uint32_t>(size);
    put(std::array<std::uint32_t, 6>{0xa1b2c3d4, 2U | 4U << 16U, 0, 0, UINT16_MAX, 1});
    const std::vector<std::byte> frames = counted_frames(size - headers);
    for (std::size_t index = 0; index < counter_period; ++index) {
        put(std::array<std::uint32_t, 4>{1, 0, length, length});
        put(ether_header{.ether_type = htons(ETHERTYPE_IP)});
        put(iphdr{
            .ihl = 5, .version = 4, .tot_len = htons(size - sizeof(ether_header)), .protocol = IPPROTO_UDP});
        put(std::array<std::uint16_t, 4>{htons(6006), htons(6006), htons(size - headers + sizeof(udphdr)),
                                         0});
        file << bytes_text(ByteView(frames).subspan(index * (size - headers), size - headers));
    }
}

/// Its last whole second, in millions of packets.
double testpmd(const std::string& port, Duration duration) {
    const CpuPair cpus = usual_cpus();
    Process process("dpdk-testpmd", [&]() -> std::string {
        ::dup2(STDOUT_FILENO, STDERR_FILENO);
        become({"dpdk-testpmd", fmt::format("--lcores=0@{},1@{}", cpus[0], cpus[1]), "--no-pci", "--no-huge",
                "-m", "256", "--no-shconf", "--no-telemetry", port, "--", "--forward-mode=rxonly",
                "--total-num-mbufs=4096", "--no-flush-rx", "--stats-period=1"});
    });
    constexpr std::string_view label = "Rx-pps:";
    // The first figure is 0.
    process.wait_for(label,
                     1 + static_cast<std::size_t>(std::chrono::ceil<std::chrono::seconds>(duration) / 1s));
    process.terminate();
    const std::string said = process.finish();
    return std::stod(said.substr(said.rfind(label) + label.size())) / 1e6;
}

int run(const Arguments& arguments) {
    const Rounds rounds(arguments, "[64, 1500]");
    Results results(rounds);
    const Scratch scratch;
    const std::string port = fmt::format("--vdev=net_pcap0,rx_pcap={},infinite_rx=1", scratch / "in.pcap");
    for (const ByteCount size : rounds.sizes) {
        write_capture(scratch / "in.pcap", size);
        const auto weir = [&] {
            const std::string driver =
                fmt::format("{{type: dpdk, udp_port: 6006, eal: [{}]}}", to_json(port));
            return million_frames_a_second(
                BenchNode("dpdk", board_node(driver, size - headers), rounds.duration).report());
        };
        results.hold(size_text(size), "M packets/s",
                     {{"weir", weir}, {"testpmd", [&] { return testpmd(port, rounds.duration); }}});
    }
    return results.print(arguments);
}

}  // namespace

Command dpdk_command() {
    return {.name = "dpdk",
            .summary = "dpdk -> discard on a virtual port that repeats a capture, beside dpdk-testpmd",
            .parameters = Rounds::parameters({{"--sizes", "Bytes an Ethernet frame (64,1500)", "LIST"}}),
            .run = run};
}

}  // namespace weir::bench
