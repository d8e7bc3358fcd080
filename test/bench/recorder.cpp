#include <fmt/core.h>

#include <filesystem>

#include "bench_node.h"
#include "benchmarks.h"
#include "contest.h"
#include "core/options/units.h"

namespace weir::bench {
namespace {

using namespace cli;

/// Gigabytes of files a second, up to the last sync.
double record(ByteCount size, Duration duration) {
    BenchNode node("recorder",
                   "devices:\n" + generator(size) +
                       "  disk: {type: recorder, directory: data}\nlinks: [{from: board, to: disk}]\n",
                   duration);
    const Value report = node.report();
    double bytes = 0;
    for (const auto& file : std::filesystem::recursive_directory_iterator(node.folder() / "data")) {
        bytes += file.path().extension() == ".weir" ? static_cast<double>(file.file_size()) : 0;
    }
    return bytes / report["elapsed_seconds"].as_number() / 1e9;
}

double fio(Duration duration, const std::string& engine, const std::string& depth) {
    const Scratch scratch;
    Process process("fio", [&]() -> std::string {
        // Its buffers on transparent huge pages, as the recorder's are. That can double its rate.
        ::setenv("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1", 1);
        become({"fio", "--name=bench", "--filename=" + scratch / "file", "--rw=write", "--direct=1",
                "--bs=4M", "--size=8G", "--end_fsync=1", "--ioengine=" + engine, "--iodepth=" + depth,
                "--output-format=json", fmt::format("--runtime={}us", duration / 1us)});
    });
    const std::string said = process.finish();
    return parse_json(said.substr(said.find('{')))["jobs"].items().front()["write"]["bw_bytes"].as_number() /
           1e9;
}

int run(const Arguments& arguments) {
    const Rounds rounds(arguments, "[64, 8 KiB, 1 MiB]");
    Results results(rounds);
    for (const ByteCount size : rounds.sizes) {
        results.hold(size_text(size), "GB/s",
                     {{"weir", [&] { return record(size, rounds.duration); }},
                      {"fio", [&] { return fio(rounds.duration, "psync", "1"); }},
                      {"fio, 4 at once", [&] { return fio(rounds.duration, "libaio", "4"); }}});
    }
    return results.print(arguments);
}

}  // namespace

Command recorder_command() {
    return {.name = "recorder",
            .summary = "generate -> recorder, beside fio's direct writes, in TMPDIR",
            .parameters = Rounds::parameters({{"--sizes", "Bytes a frame (64,8 KiB,1 MiB)", "LIST"}}),
            .run = run};
}

}  // namespace weir::bench
