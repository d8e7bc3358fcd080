#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bench_node.h"
#include "benchmarks.h"
#include "boards.h"
#include "contest.h"
#include "core/error.h"

namespace weir::bench {
namespace {

using namespace cli;

/// Writes 1 KiB frames as fast as they are read, and returns the gigabytes a second after a warm-up.
double feed(const std::string& path, Duration duration) {
    const Fd fifo(::open(path.c_str(), O_WRONLY | O_CLOEXEC));
    ::fcntl(fifo.get(), F_SETPIPE_SZ, static_cast<int>(mib));
    const std::vector<std::byte> data = counted_frames(kib);
    const auto rate_over = [&](Duration length) {
        const Instant start = now();
        double bytes = 0;
        for (; bytes == 0 || now() - start < length; bytes += static_cast<double>(data.size())) {
            if (::write(fifo.get(), data.data(), data.size()) != std::ssize(data)) {
                throw_errno("cannot write to " + path);
            }
        }
        return bytes / to_seconds(now() - start) / 1e9;
    };
    rate_over(duration / 10);
    return rate_over(duration);
}

int run(const Arguments& arguments) {
    const Rounds rounds(arguments);
    const Scratch scratch;
    const std::string path = scratch / "fifo";
    if (::mkfifo(path.c_str(), 0600) != 0) {
        throw_errno("cannot make " + path);
    }
    const auto weir = [&] {
        BenchNode node("chardev", board_node(fmt::format("{{type: chardev, path: {}}}", to_json(path)), kib));
        node.wait_for_start();
        const double rate = feed(path, rounds.duration);
        if (node.stop()["sources"].items().front()["missing"].as_count() != 0) {
            throw Error("frames are missing");
        }
        return rate;
    };
    const auto dd = [&](const char* block) {
        const Process reader("dd", [&]() -> std::string {
            become({"dd", "if=" + path, "of=/dev/null", block, "status=none"});
        });
        return feed(path, rounds.duration);
    };
    Results results(rounds);
    results.hold("FIFO", "GB/s",
                 {{"weir", weir}, {"dd bs=64K", [&] { return dd("bs=64K"); }}, {"dd bs=1M", [&] {
                                                                                    return dd("bs=1M");
                                                                                }}});
    return results.print(arguments);
}

}  // namespace

Command chardev_command() {
    return {.name = "chardev",
            .summary = "The chardev driver on a FIFO, beside dd",
            .parameters = Rounds::parameters(),
            .run = run};
}

}  // namespace weir::bench
