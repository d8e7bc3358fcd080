#include <dirent.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <thread>

#include "benchmarks.h"
#include "core/error.h"
#include "core/options/options.h"
#include "core/options/units.h"
#include "core/options/yaml.h"
#include "process.h"
#include "scratch.h"

namespace weir::bench {
namespace {

using namespace cli;

constexpr ByteCount frame_size = kib;
constexpr std::uint64_t many_sources = 1000;
/// Every source then gives whole images of 16 parts.
constexpr std::uint64_t frame_unit = 16 * many_sources;
constexpr Duration poll_interval = 2ms;

struct Subject {
    std::string_view name;
    /// The device. SLICE stands for the time in which the board makes 1,000 frames.
    std::string_view device;
};

// A source's frames are 1 us apart.
constexpr std::array subjects = {
    Subject{"relay", "{type: relay}"},
    Subject{"assembler",
            "{type: assembler, key: image, index: part, parts: 16, per: source, timeout: 1 min}"},
    Subject{"slicer", "{type: slicer, width: SLICE, timeout: 1 min}"},
    Subject{"trigger", "{type: trigger, when: {part: 8}, before: 4 us, after: 3 us}"},
    Subject{"lz4", "{type: compress, codec: lz4}"},
    Subject{"zstd", "{type: compress, codec: zstd}"},
};

struct Load {
    std::string_view name;
    std::uint64_t times;
    std::uint64_t sources;
};

constexpr std::array loads = {Load{"usual", 1, 1}, Load{"ten_times", 10, 1},
                              Load{"1000_sources", 1, many_sources}};

std::string configuration(const Subject& subject, std::uint64_t frames, std::uint64_t sources) {
    std::string device(subject.device);
    if (const std::size_t at = device.find("SLICE"); at != std::string::npos) {
        device.replace(at, 5, fmt::format("{} us", 1000 / sources));
    }
    return fmt::format(R"(name: stages
monitoring: {{listen: off}}
devices:
  board:
    type: readout
    driver: {{type: sim, generate: {{frames: {}, size: {}, sources: {}}}}}
    format:
      preset: sim
      fields: {{image: {{offset: 16, size: 8, bits: 4..63}}, part: {{offset: 16, size: 8, bits: 0..3}}}}
  stage: {}
  end: {{type: discard}}
links:
  - {{from: board, to: stage}}
  - {{from: stage, to: end}}
)",
                       frames, frame_size, sources, device);
}

/// The number after `label` in a file of /proc, or 0.
std::uint64_t number_after(const std::string& text, std::string_view label) {
    const std::size_t at = text.find(label);
    return at == std::string::npos ? 0 : std::strtoull(text.c_str() + at + label.size(), nullptr, 10);
}

/// The folder in /proc of the supervisor's device `stage`, or nothing while it has none.
std::string find_stage(int supervisor) {
    const std::unique_ptr<DIR, int (*)(DIR*)> all(::opendir("/proc"), ::closedir);
    while (const dirent* entry = all ? ::readdir(all.get()) : nullptr) {
        std::string folder = std::string("/proc/") + entry->d_name;
        if (text_of(folder + "/comm") == "weir:stage\n" &&
            number_after(text_of(folder + "/status"), "PPid:") == static_cast<std::uint64_t>(supervisor)) {
            return folder;
        }
    }
    return "";
}

/// Bytes a second, from memory that is larger than the caches, in pieces of a slot.
double memcpy_rate() {
    constexpr ByteCount size = 64 * mib;
    constexpr int rounds = 4;
    std::vector<std::byte> from(size, std::byte{1});
    std::vector<std::byte> to(size, std::byte{2});
    const Instant start = now();
    for (ByteCount offset = 0; offset < rounds * size; offset += mib) {
        std::memcpy(&to[offset % size], &from[offset % size], mib);
        // Keeps the compiler from leaving the copy out.
        asm volatile("" : : "r"(to.data()) : "memory");
    }
    return rounds * size / to_seconds(now() - start);
}

Value measure(const Subject& subject, std::uint64_t frames, std::uint64_t sources) {
    const Scratch scratch;
    Process node("weir run",
                 [&]() -> std::string { scratch.become_weir(configuration(subject, frames, sources)); });
    std::string stage;
    ByteCount peak = 0;
    std::uint64_t busy = 0;
    // The figures go with the process, so they are read while it lives. The summary is the node's first
    // output.
    for (; !node.has_output(); std::this_thread::sleep_for(poll_interval)) {
        stage = stage.empty() ? find_stage(node.pid()) : stage;
        if (!stage.empty()) {
            peak = std::max(peak, kib * number_after(text_of(stage + "/status"), "VmHWM:"));
            busy = std::max(busy, number_after(text_of(stage + "/schedstat"), ""));
        }
    }
    try {
        node.finish();
    } catch (const Error& error) {
        throw Error(fmt::format("{}: {}\n{}", subject.name, error.what(), text_of(scratch / "log")));
    }
    const Value report = parse_json(text_of(scratch / "report.json"));
    const Value& device = report["devices"]["stage"];
    if (device["frames_in"].as_count() != frames || device["restarts"].as_count() != 0) {
        throw Error(fmt::format("{} did not take every frame at once: {}", subject.name, to_json(device, 2)));
    }
    const double seconds = report["elapsed_seconds"].as_number();
    Value result;
    result.set("frames", frames);
    result.set("frames_out", device["frames_out"]);
    result.set("seconds", seconds);
    result.set("bytes_per_second", static_cast<double>(frames * frame_size) / seconds);
    result.set("cpu_seconds", to_seconds(Duration(busy)));
    result.set("peak_bytes", peak);
    return result;
}

Value measure_all_loads(const Subject& subject, std::uint64_t frames) {
    Value result;
    for (const Load& load : loads) {
        result.set(load.name, measure(subject, load.times * frames, load.sources));
    }
    const double copying = memcpy_rate();
    result.set("memcpy_bytes_per_second", copying);
    result.set("over_memcpy", result["ten_times"]["bytes_per_second"].as_number() / copying);
    return result;
}

void print_table(const Value& results) {
    fmt::print("generate -> STAGE -> discard; the usual size is {} frames of {}\n\n",
               count_text(results["frames"].as_count()), size_text(frame_size));
    fmt::print("{:<10}{:^24}{:^24}{:^24}{:^24}\n{:<10}{:>8}{:>8}{:>8}", "", "GB/s, at ten times", "usual",
               "ten times", "1,000 sources", "", "chain", "memcpy", "ratio");
    for (std::size_t column = 0; column < loads.size(); ++column) {
        fmt::print("{:>8}{:>8}{:>8}", "run s", "CPU s", "MiB");
    }
    for (const Value::Entry& entry : results["stages"].entries()) {
        const Value& stage = entry.value;
        fmt::print("\n{:<10}{:>8.2f}{:>8.2f}{:>8.2f}", entry.key,
                   stage["ten_times"]["bytes_per_second"].as_number() / 1e9,
                   stage["memcpy_bytes_per_second"].as_number() / 1e9, stage["over_memcpy"].as_number());
        for (const Load& load : loads) {
            const Value& run = stage[load.name];
            fmt::print("{:>8.3f}{:>8.3f}{:>8}", run["seconds"].as_number(), run["cpu_seconds"].as_number(),
                       run["peak_bytes"].as_count() / mib);
        }
    }
    fmt::print("\n");
}

int run(const Arguments& arguments) {
    Schema schema = {{.name = "frames", .kind = OptionKind::count, .least = 1, .most = 1'000'000'000},
                     {.name = "stage", .kind = OptionKind::choice, .many = true}};
    for (const Subject& subject : subjects) {
        schema.back().choices.push_back(subject.name);
    }
    Value given;
    given.set("frames", parse_flag_value(arguments.get("--frames").value_or("320000"), "--frames"));
    const std::vector<std::string> wanted = arguments.all("--stage");
    for (const std::string& name : wanted) {
        given.set("stage", parse_flag_value(name, "--stage"));
        apply_schema(schema, given, "weir-bench stages", ".");
    }
    const std::uint64_t frames =
        round_up(apply_schema(schema, given, "weir-bench stages", ".")["frames"].as_count(), frame_unit);

    Value results;
    results.set("frames", frames);
    results.set("size", frame_size);
    Value& stages = results.set("stages", Value::map());
    for (const Subject& subject : subjects) {
        if (wanted.empty() || std::ranges::find(wanted, subject.name) != wanted.end()) {
            stages.set(subject.name, measure_all_loads(subject, frames));
        }
    }
    if (arguments.has("--json")) {
        fmt::print("{}\n", to_json(results, 2));
    } else {
        print_table(results);
    }
    return 0;
}

}  // namespace

Command stages_command() {
    return {
        .name = "stages",
        .summary = "Each stage's rate beside memcpy, and how its time and memory grow",
        .parameters = {{"--frames", "The usual size, rounded up to a multiple of 16,000 (320,000)", "N"},
                       {.names = "--stage",
                        .help = "Only this: relay, assembler, slicer, trigger, lz4 or zstd; may be repeated",
                        .value = "NAME",
                        .repeats = true},
                       {"--json", "Print JSON"}},
        .run = run,
        .footer =
            "Runs generate -> STAGE -> discard through `weir run`. The rate is the whole chain's, start-up\n"
            "included. CPU time and peak resident size are the stage's own, read every 2 ms; the size "
            "includes\n"
            "the pages of shared pools that it has touched. Generated frames repeat, so they compress more\n"
            "easily than a detector's."};
}

}  // namespace weir::bench
